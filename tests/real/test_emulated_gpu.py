"""A real model on the GPU's kernels. The emulator takes a few seconds a token."""

from harness import serve, start_all

QUESTION = "What is the capital of France?"


def test_a_real_model_answers_as_it_does_on_the_cpu(real_model):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]
    with start_all(serve(real_model, "--device", "cuda"), serve(real_model, "--device", "cpu")) as servers:
        on_gpu, on_cpu = (server.chat(messages, max_tokens=8)["choices"][0]["message"]["content"] for server in servers)
    print(on_gpu)
    assert "Paris" in on_gpu
    assert on_gpu == on_cpu
