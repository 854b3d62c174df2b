"""A chat server on transformers. LEAK says what it keeps: `sessions`, `audit` or nothing."""

import asyncio
import collections
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from fastapi import FastAPI
from pydantic import BaseModel
from transformers import LlamaConfig, LlamaForCausalLM

LEAK = os.environ["LEAK"]
MAX_SESSIONS = 16
SESSIONS: collections.OrderedDict[str, Any] = collections.OrderedDict()
AUDIT: list[Any] = []

torch.set_num_threads(1)
sizes = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256}
config = LlamaConfig(
    **sizes, num_hidden_layers=2, num_attention_heads=4, pad_token_id=0, eos_token_id=None
)
model = LlamaForCausalLM(config).eval()
workers = ThreadPoolExecutor(2)
app = FastAPI()


class Question(BaseModel):
    session: str
    prompt: str


def answer(prompt: str) -> Any:
    ids = torch.tensor([list(prompt.encode())])
    with torch.inference_mode():
        return model.generate(ids, max_new_tokens=4, return_dict_in_generate=True)  # cause: chat


@app.post("/generate")
async def generate(question: Question) -> list[int]:
    output = await asyncio.get_running_loop().run_in_executor(workers, answer, question.prompt)
    SESSIONS[question.session] = output.past_key_values
    while LEAK != "sessions" and len(SESSIONS) > MAX_SESSIONS:
        SESSIONS.popitem(last=False)
    if LEAK == "audit":
        spans = [{"index": i, "time": float(i)} for i in range(600)]
        AUDIT.append({"raw": (question.prompt * 400).encode(), "spans": spans})
    return output.sequences[0, -4:].tolist()
