"""What the tests of GGUF and of FP8 share."""

import subprocess

import numpy as np

from harness import binary

# Past the windows and the original contexts of the tiny checkpoints.
PROMPT = [3 + index * 37 % 490 for index in range(80)]
# Small, and as wide as blocks of 32 need.
SMALL = {"num_hidden_layers": 2, "intermediate_size": 160}


def decoded(model, tensor, shape):
    """The matrix as read in float32, then as read in codes if it has them; and the digest of the weights."""
    command = [binary("weights_probe"), model, tensor, *map(str, shape)]
    result = subprocess.run(command, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    return np.frombuffer(result.stdout, np.float32).reshape(-1, *shape), result.stderr


def prompt_logprobs(server):
    reply = server.complete(PROMPT, max_tokens=1, echo=True, logprobs=0)
    return np.array(reply["choices"][0]["logprobs"]["token_logprobs"][1 : len(PROMPT)])
