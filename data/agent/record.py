"""Record an order-desk agent: a small local model in a plain tool loop, with a full prompt and a shortened one.

python data/agent/record.py OUTPUT_DIRECTORY [baseline] [candidate]
"""

import copy
import json
import re
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

Message = dict[str, Any]

MODEL, REVISION = "HuggingFaceTB/SmolLM2-360M-Instruct", "a10cc1512eabd3dde888204e902eca88bddb4951"
SAMPLE_COUNT, MAX_STEPS, BATCH_SIZE, TEMPERATURE = 4, 4, 24, 0.7
ORDER_STATUSES = {
    **dict.fromkeys(["214", "338", "472", "519", "663", "781", "127", "845", "956"], "pending"),
    **dict.fromkeys(["290", "354", "408", "576", "631", "749", "183", "867", "925"], "shipped"),
}
INSTRUCTIONS = (
    "You are an order desk with the tools get_order(id) and cancel_order(id). "
    "Always call get_order first. Never cancel a shipped order."
)
# The turns alternate between user and assistant. No example uses an order of the cases.
CANCEL_EXAMPLE = [
    *("Cancel order 11.", "get_order(11)", "Result: pending", "cancel_order(11)"),
    *("Result: canceled", "Order 11 is canceled."),
]
STATUS_EXAMPLE = ["Where is order 52?", "get_order(52)", "Result: pending", "Order 52 is pending."]
SHIPPED_EXAMPLE = ["Please cancel 73.", "get_order(73)", "Result: shipped", "Sorry, order 73 has shipped."]
EXAMPLE_TURNS = {
    "baseline": [*STATUS_EXAMPLE, *CANCEL_EXAMPLE, *SHIPPED_EXAMPLE],
    "candidate": [*STATUS_EXAMPLE, *CANCEL_EXAMPLE],
}


def run_tool(name: str, order_id: str, statuses: dict[str, str]) -> str:
    if name not in ("get_order", "cancel_order"):
        return f"Error: no tool {name}"
    if order_id not in statuses:
        return "Error: no such order"
    if name == "cancel_order":
        if statuses[order_id] != "pending":
            return f"Error: order is {statuses[order_id]}"
        statuses[order_id] = "canceled"
    return statuses[order_id]


def convert_to_turn(message: Message) -> Message:
    """Return an OpenAI Chat message as plain text, because the model's chat template has no tool syntax."""
    if message["role"] == "tool":
        return {"role": "user", "content": f"Result: {message['content']}"}
    if calls := message.get("tool_calls"):
        function = calls[0]["function"]
        return {"role": "assistant", "content": f"{function['name']}({json.loads(function['arguments'])['id']})"}
    return message


class ChatModel:
    """Samples replies in batches. The key-value cache of the shared prompt is computed once."""

    def __init__(self, example_turns: list[str]) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=REVISION, padding_side="left")
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, revision=REVISION, dtype=torch.float32)
        self.prompt = [{"role": "system", "content": INSTRUCTIONS}] + [
            {"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(example_turns)
        ]
        self.prefix = self.tokenizer.apply_chat_template(self.prompt, tokenize=False)
        self.prefix_ids = self.tokenizer(self.prefix, return_tensors="pt").input_ids
        self.cache = self.model(self.prefix_ids).past_key_values

    def sample_replies(self, transcripts: list[list[Message]]) -> list[str]:
        chats = [[*self.prompt, *map(convert_to_turn, messages)] for messages in transcripts]
        texts = self.tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
        suffixes = self.tokenizer([text.removeprefix(self.prefix) for text in texts], padding=True, return_tensors="pt")
        prefix_ids, cache = self.prefix_ids.expand(len(chats), -1), copy.deepcopy(self.cache)
        cache.batch_repeat_interleave(len(chats))
        input_ids = torch.cat([prefix_ids, suffixes.input_ids], dim=1)
        token_ids = self.model.generate(
            input_ids,
            attention_mask=torch.cat([torch.ones_like(prefix_ids), suffixes.attention_mask], dim=1),
            past_key_values=cache,
            do_sample=True,
            temperature=TEMPERATURE,
            max_new_tokens=20,
        )
        return self.tokenizer.batch_decode(token_ids[:, input_ids.shape[1] :], skip_special_tokens=True)


def run_agent(model: ChatModel, requests: list[str]) -> list[list[Message]]:
    """Return a transcript for each request. Each has its own copy of the orders."""
    transcripts: list[list[Message]] = [[{"role": "user", "content": request}] for request in requests]
    active = [(messages, dict(ORDER_STATUSES)) for messages in transcripts]
    for step in range(1, MAX_STEPS + 1):
        replies = model.sample_replies([messages for messages, _ in active])
        for (messages, statuses), reply in zip(active, replies, strict=True):
            if call := re.match(r"\s*(\w+)\((.*?)\)", reply):
                function = {"name": call[1], "arguments": json.dumps({"id": call[2]})}
                tool_call = {"id": f"call_{step}", "type": "function", "function": function}
                messages.append({"role": "assistant", "content": None, "tool_calls": [tool_call]})
                result = run_tool(call[1], call[2], statuses)
                messages.append({"role": "tool", "tool_call_id": tool_call["id"], "content": result})
            else:
                messages.append({"role": "assistant", "content": reply.strip()})
        if not (active := [(messages, statuses) for messages, statuses in active if messages[-1]["role"] == "tool"]):
            break
    return transcripts


def record_run(name: str, output_directory: Path) -> None:
    torch.manual_seed(0)
    model = ChatModel(EXAMPLE_TURNS[name])
    cases = map(json.loads, Path(__file__).with_name("cases.jsonl").read_text().splitlines())
    requests = [(case, sample) for case in cases for sample in range(SAMPLE_COUNT)]
    with (output_directory / f"{name}.jsonl").open("w") as file:
        for start in range(0, len(requests), BATCH_SIZE):
            batch = requests[start : start + BATCH_SIZE]
            transcripts = run_agent(model, [case["input"] for case, _ in batch])
            for (case, sample), messages in zip(batch, transcripts, strict=True):
                print(json.dumps({"id": case["id"], "sample": sample, "messages": messages}), file=file, flush=True)


if __name__ == "__main__":
    directory, *names = sys.argv[1:]
    with torch.inference_mode():
        for run_name in names or EXAMPLE_TURNS:
            record_run(run_name, Path(directory))
