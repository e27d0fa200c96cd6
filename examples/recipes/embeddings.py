"""What the two embedding servers share. Nothing here is particular to fusejit."""

import json
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load(name: str | Path) -> tuple[Any, Any]:
    return AutoModel.from_pretrained(name, dtype=torch.float16).to(DEVICE), AutoTokenizer.from_pretrained(name)


def embed(model: Any, input_ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The mean of each text's states, with a length of 1."""
    states = model(input_ids=input_ids, attention_mask=mask).last_hidden_state
    return torch.nn.functional.normalize((states.float() * mask[..., None]).sum(1), dim=-1)


def batch_of(tokenizer: Any, texts: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
    batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(DEVICE)
    return batch.input_ids, batch.attention_mask


def serve(answer: Callable[[list[str]], torch.Tensor], port: int) -> None:
    """Answers a POST of a JSON list of texts with a JSON list of vectors, one request at a time."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                texts = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            except ValueError:
                texts = None
            if not (isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts)):
                return self.send_error(400, "The body should be a JSON list of one or more texts")
            body = json.dumps(answer(texts).tolist()).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        print(f"serving on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
