"""A chat with SmolLM2-135M-Instruct, a real language model that runs on a CPU.

    pip install torch transformers
    python examples/small_model.py "What is the capital of France?" "And of Italy?"

Or, in this folder, `remoor serve small_model:chat` and then `remoor chat`.
The first run downloads the model. MODEL names another one, or a folder that holds one.
"""

import asyncio
import functools
import os
import sys

import remoor

MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


@functools.cache
def load():
    """The model, loaded in the worker that needs it and shared by its sessions."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)


def chat(turn):
    """A plain function runs on a thread, so it may block for as long as the model needs."""
    from transformers import TextStreamer

    tokenizer, model = load()
    words = []

    class Streamer(TextStreamer):
        def on_finalized_text(self, text, stream_end=False):
            if text:
                words.append(text)
                turn.emit(text)  # Raises once the turn is cancelled, which stops `generate`.

    # The history is in the session's state, so it outlives this worker.
    messages = [*turn.session.state.get("messages", []), {"role": "user", "content": turn.input}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    streamer = Streamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    model.generate(**prompt, streamer=streamer, max_new_tokens=128, do_sample=False)
    messages.append({"role": "assistant", "content": "".join(words)})
    turn.session.state["messages"] = messages[-20:]


async def main(prompts):
    agent = "small_model:chat"  # By name: the worker imports it, and keeps a cache of its own.
    async with (
        remoor.Supervisor(agent, workers=1, store="small_model.db") as supervisor,
        supervisor.connect() as client,
        await client.open("chat") as session,
    ):
        for earlier in await session.turns():
            print("earlier:", earlier.input)
        for prompt in prompts:
            print(">", prompt)
            turn = await session.submit(prompt)
            async for text in turn.outputs():
                print(text, end="", flush=True)
            print()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["What is the capital of France?"]))
