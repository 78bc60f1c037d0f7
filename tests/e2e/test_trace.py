import json

from harness import expect_startup_failure, serve


def test_each_step_is_traced_with_its_layers(tiny_model, tmp_path):
    path = tmp_path / "trace.json"
    with serve(tiny_model, "--trace-file", path, "--max-num-batched-tokens", 32) as server:
        server.complete([11] * 40, max_tokens=3, ignore_eos=True)
        assert server.terminate() == 0
    _, *events = json.loads(path.read_text())
    assert [event["args"]["tokens"] for event in events if event["name"] == "step"] == [32, 8, 1, 1]
    step, *inside = events[:6]
    assert [event["name"] for event in inside] == ["layer 0", "layer 1", "layer 2", "layer 3", "logits and sampling"]
    assert sum(event["dur"] for event in inside) == step["dur"]


def test_a_trace_that_cannot_be_written_stops_start_up(tiny_model, tmp_path):
    expect_startup_failure(serve(tiny_model, "--trace-file", tmp_path / "missing/trace.json"), "missing/trace.json")
