"""`kinference serve`: names, refusals to start, and signals."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from serve.conftest import loop_call, loop_model
from serve.servers import TEXT, Client, answer_on, wait_until

from kinference.cli import main
from kinference.errors import InputError
from kinference.serve.access import listen
from kinference.serve.catalog import named_sources
from kinference.serve.options import Network


@contextmanager
def process(*arguments, **variables):
    command = [sys.executable, "-m", "kinference", "serve", "--port=0", "--threads=1", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as child:
        try:
            ready = next(line for line in child.stderr if "ready at" in line)
            yield child, Client(ready.split()[-1])
        finally:
            child.kill()


def test_names():
    given = ["a/gpt2/", "b/model.onnx", "c/onnx/model.onnx", "d/net.onnx", "hf://o/repo", "o/x=hf://o/r", "./e=f"]
    assert list(named_sources(given)) == ["gpt2", "b", "c", "net", "repo", "o/x", "e=f"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--api-key", ""], "not empty"),
        ([TEXT / "gpt2"], "two models have the name 'gpt2'"),
        (["missing.onnx"], "missing.onnx"),
        ([TEXT / "t5", "--to", "es"], "does not translate to 'es'"),
    ],
)
def test_it_says_why_it_does_not_start(capsys, arguments, complaint):
    assert main(["serve", "--port=0", *map(str, arguments), str(TEXT / "gpt2")]) == 1
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_listening_beyond_loopback_takes_a_key_or_a_flag(monkeypatch, host):
    monkeypatch.setattr(socket, "socket", fake := Mock())
    with pytest.raises(InputError, match="--allow-unauthenticated"):
        listen(Network(host))
    fake.assert_not_called()
    listen(Network(host, api_key="key")), listen(Network(host, allow_unauthenticated=True))
    assert [call.args[0][0] for call in fake().bind.call_args_list] == [host, host]


def test_a_port_in_use_is_reported_before_a_model_loads(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "missing.onnx", f"--port={taken.getsockname()[1]}"]) == 1
    assert "in use; see --host and --port" in capsys.readouterr().err


def test_only_serve_needs_the_extra():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(sys.argv[1:])); import kinference.text;"
        "from kinference.cli import main; assert main(['info']) == 0; sys.exit(main(['serve', 'model']))"
    )
    packages = ["fastapi", "starlette", "uvicorn", "pydantic", "pydantic_core", "prometheus_client", "openai"]
    done = subprocess.run([sys.executable, "-c", script, *packages], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.endswith('pip install "kinference[serve]"\n')


def test_sigterm_lets_open_requests_finish():
    with process(f"small={TEXT / 'gpt2'}", "--batch-size=1", KINFERENCE_API_KEY="key") as (child, client):
        assert client.call("/v1/models").status == 401
        given = {
            "model": "small",
            "prompt": ["the secret"] * 60,
            "max_tokens": 40,
            "min_tokens": 40,
            "stream": True,
        }
        connection = client.start("/v1/completions", given, Authorization="Bearer key")
        connection.recv(1, socket.MSG_PEEK)
        child.send_signal(signal.SIGTERM)
        body = answer_on(connection).body
        assert body.count(b'"length"') == 60 and body.endswith(b"data: [DONE]\n\n")
        assert child.wait(20) == 0 and child.stderr.read() == ""


def test_draining_has_an_end_even_if_a_model_has_none(tmp_path):
    with process(loop_model(tmp_path / "loop.onnx"), "--drain-timeout=0.2") as (child, client):
        connection = client.start(*loop_call(2**60))
        wait_until(lambda: client.metric("kinference_queue_places") == 1)
        child.send_signal(signal.SIGTERM)
        assert "shut down" in answer_on(connection).complaint(503)
        assert child.wait(20) == 0
