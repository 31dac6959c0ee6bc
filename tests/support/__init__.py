"""What several test packages share. Workers import `agents`, so this file imports nothing."""
