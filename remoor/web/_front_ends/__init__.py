"""The routes for stock chat pages: the Vercel AI SDK, AG-UI and CopilotKit.

A chat is a session, a user's message is a turn, and the reply is that turn's events. These routes
keep nothing of their own and use only a client, so any process can serve the next request.

A request is handled in two halves. `chats` first does what the page asks for: it submits, edits,
regenerates or answers. A `Reading` then turns the turn's events into calls of a `View`, and each
protocol has two views: one that streams, and one that builds finished messages for the history.

A response ends just after its last open question, and the request with the answers names the
questions that the page has seen. So the next response knows where to go on, although no page sends
a cursor: it reads the turn from its start, and says nothing until it has passed those questions.

    bodies      decodes a request, at a cost that hardly grows with the chat
    chats       which turn a message is, and submitting, editing and answering
    outline     what a turn's log says later on about its questions and withdrawn outputs
    reading     reads a turn as a conversation of parts
    view        what a reading calls, and the base of the views that stream
    large       unpacks a large value without a stall
    ai_sdk, ai_sdk_views    the AI SDK's routes, and its chunks and messages
    ag_ui, ag_ui_views      AG-UI's route, and its events and messages
    copilotkit  the routes that CopilotKit adds around AG-UI
"""
