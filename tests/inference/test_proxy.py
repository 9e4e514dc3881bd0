"""A real `zoo proxy` process in front of scripted backends, mock engines and llama-server."""

import asyncio
import contextlib
import dataclasses
import functools
import json
import re
import shutil
import socket
import stat
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
import h5py
import numpy as np
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

import zoo
from benchmarks.inference import mock_engines
from benchmarks.inference.mock_engines import DONE, EVENT, stream
from zoo.problems.inference import generator
from zoo.problems.inference.instances import Options
from zoo.problems.inference.proxy.tokens import ReplyLength, read_prompt
from zoo.problems.inference.solvers import policies, simulation
from zoo.serving.listening import free_port

from helpers import start_python
from servers import wait_for

CHAT = "/v1/chat/completions"


def chat(*texts, **further):
    messages = [{"role": "user", "content": text} for text in texts]
    return {"model": "mock", "messages": messages, "stream": True, **further}


def closed_address():
    return f"http://127.0.0.1:{free_port('127.0.0.1', 0)}"


@dataclasses.dataclass
class Proxy:
    url: str
    admin_socket: str
    trace_log: Path
    pid: int

    async def admin(self, route, **form):
        async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(self.admin_socket)) as to:
            reply = await to.request("POST" if form else "GET", f"http://proxy{route}", data=form)
            return await reply.json()

    async def states(self):
        return {each["url"]: each["state"] for each in await self.admin("/backends")}

    @contextlib.asynccontextmanager
    async def before(self, *backends):
        """Makes these handlers or addresses the backends. Yields a client and the addresses."""
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            urls = [await enter(mock_engines.backend(x)) if callable(x) else x for x in backends]
            for url in await self.states():
                await self.admin("/drain", url=url)
            for url in urls:
                await self.admin("/add", url=url)
            yield await enter(aiohttp.ClientSession(self.url)), urls


@contextlib.contextmanager
def running(model, *flags):
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as file:
        flags = (
            f"--backend={closed_address()}",
            "--port=0",
            f"--trace_log={folder}/trace.jsonl",
            *flags,
        )
        process = start_python("-m", "zoo", "proxy", f"--model={model}", *flags, stderr=file)

        def announcement():
            assert process.poll() is None, log.read_text()
            return re.search(r"socket is (\S+)\n.* listens at (\S+)\n", log.read_text())

        try:
            admin_socket, url = wait_for(announcement).groups()
            yield Proxy(url, admin_socket, Path(folder, "trace.jsonl"), process.pid)
        finally:
            process.terminate()
            status = process.wait(90)
        assert status == 0
        assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def proxy():
    with running("inference", "--max_request_mib=9", "--max_requests=100") as started:
        yield started


def in_a_loop(test):
    return functools.wraps(test)(
        lambda **fixtures: asyncio.run(asyncio.wait_for(test(**fixtures), 90))
    )


async def answer(request):
    """Replies with one token, and says who it is in a header."""
    await request.read()
    await asyncio.sleep(0.02)
    return web.Response(body=EVENT + DONE, headers={"X-Backend": f"http://{request.host}"})


def refusing(status):
    async def refuse(request):
        return web.Response(status=status, text="no")

    return refuse


async def served_by(client, request):
    async with client.post(CHAT, json=request) as reply:
        assert (reply.status, await reply.read()) == (200, EVENT + DONE)
        return reply.headers["X-Backend"]


async def metric(client, name):
    families = text_string_to_metric_families(await (await client.get("/metrics")).text())
    return sum(x.value for family in families for x in family.samples if x.name == name)


@in_a_loop
async def test_a_reply_streams_unchanged_and_a_drained_backend_finishes_it(proxy):
    may_end, received = asyncio.Event(), []

    async def slow(request):
        received.append((await request.read(), request.path_qs, dict(request.headers)))
        response = web.StreamResponse(headers={"X-Request-Id": "7", "Set-Cookie": "user=ann"})
        await response.prepare(request)
        await response.write(EVENT)
        await may_end.wait()
        await response.write_eof(b"\xff" + DONE)
        return response

    body = json.dumps(chat("Grüße"), indent=3).encode()
    async with proxy.before(slow) as (client, (url,)):
        reply = await client.post(f"{CHAT}?a=1", data=body, headers={"Authorization": "Bearer k"})
        assert (await reply.content.readany(), reply.headers["X-Request-Id"]) == (EVENT, "7")
        await client.post(CHAT, data=body)
        await proxy.admin("/drain", url=url)
        assert await proxy.states() == {url: "draining"}
        assert (await client.post(CHAT, data=body)).status == 503
        may_end.set()
        assert await reply.content.read() == b"\xff" + DONE
        assert await proxy.states() == {}
    (first_body, path, headers), (_, _, next_headers) = received
    assert (first_body, path, headers["Authorization"]) == (body, f"{CHAT}?a=1", "Bearer k")
    assert not {"Authorization", "Cookie"} & next_headers.keys()


@pytest.mark.parametrize("has_begun", [False, True])
@in_a_loop
async def test_a_clients_cancellation_reaches_the_backend(proxy, has_begun):
    arrived, cancelled = asyncio.Event(), asyncio.Event()

    async def endless(request):
        await (await stream(request)).write(EVENT if has_begun else b"")
        arrived.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async with proxy.before(endless) as (client, _):
        sending = asyncio.ensure_future(client.post(CHAT, json=chat("Hi")))
        await arrived.wait()
        (await sending).close() if has_begun else sending.cancel()
        await cancelled.wait()
        assert [(x["state"], x["in_flight"]) for x in await proxy.admin("/backends")] == [("up", 0)]


@in_a_loop
async def test_a_conversation_stays_where_its_prefix_is_and_the_log_has_no_text(proxy):
    proxy.trace_log.write_text("")
    async with proxy.before(answer, answer, answer) as (client, _):
        client.headers["Authorization"] = "Bearer secret"
        documents = [f"secret {n} " * 4000 for n in range(6)]
        homes = await asyncio.gather(*(served_by(client, chat(text)) for text in documents))
        again = [await served_by(client, chat(text, "Why?")) for text in documents[::-1]]
        assert await metric(client, "zoo_proxy_ttft_seconds_count") >= 12
    assert (again[::-1], len(set(homes)) > 1) == (homes, True)
    assert "secret" not in proxy.trace_log.read_text()
    answered = zoo.load("inference").solve(proxy.trace_log, replicas=1, method="product")
    assert 0.45 < answered["cached_share"] < 0.5


@in_a_loop
async def test_requests_that_have_not_begun_survive_broken_backends(proxy):
    async def hang_up(request):
        await stream(request)
        request.transport.close()
        await asyncio.Future()

    broken = closed_address(), hang_up, refusing(500), refusing(404), refusing(429), refusing(503)
    async with proxy.before(answer) as (client, (good,)), contextlib.AsyncExitStack() as stack:
        await served_by(client, chat("Hi"))
        for each in broken:
            url = (
                await stack.enter_async_context(mock_engines.backend(each))
                if callable(each)
                else each
            )
            await proxy.admin("/add", url=url)
        requests = (served_by(client, chat(f"{n} " * 9000)) for n in range(30))
        assert set(await asyncio.gather(*requests)) == {good}
        assert Counter((await proxy.states()).values()) == {"up": 1, "down": len(broken)}


@in_a_loop
async def test_a_backend_that_closes_a_used_connection_fails_no_request(proxy):
    used = set()

    async def once_for_each_connection(request):
        if request.transport in used:
            request.transport.close()
            await asyncio.Future()
        used.add(request.transport)
        return await answer(request)

    async with proxy.before(once_for_each_connection) as (client, (url,)):
        for _ in range(4):
            assert await served_by(client, chat("Hi")) == url
        assert await proxy.states() == {url: "up"}


@in_a_loop
async def test_a_frozen_backend_gets_no_more_requests(proxy):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        frozen = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        async with proxy.before(frozen) as (client, _), mock_engines.backend(answer) as healthy:
            stuck = asyncio.create_task(client.post(CHAT, json=chat("Hi", stream=False)))
            while (await proxy.states())[frozen] != "down":
                await asyncio.sleep(0.1)
            await proxy.admin("/add", url=healthy)
            await asyncio.sleep(1.1)  # Its rest is over.
            assert {await served_by(client, chat("Hi")) for _ in range(5)} == {healthy}
            stuck.cancel()


@in_a_loop
async def test_a_batch_may_be_larger_than_the_memory_and_is_logged_as_if_it_fitted(proxy):
    async with proxy.before(answer) as (client, _):
        assert (await client.post("/v1/embeddings", json={"input": ["a" * 90_000] * 100})).ok
        while str(2**20) not in (line := "".join(proxy.trace_log.read_text().splitlines()[-1:])):
            await asyncio.sleep(0.05)
    logged = json.loads(line)
    assert (logged["input_length"], len(logged["hash_ids"])) == (2**20, 2048)


def test_an_admin_socket_that_is_in_use_is_not_taken_over(proxy):
    flags = f"--backend={closed_address()}", "--port=0", f"--admin_socket={proxy.admin_socket}"
    second = start_python("-m", "zoo", "proxy", "--model=inference", *flags, stderr=subprocess.PIPE)
    assert "is in use" in str(second.communicate(timeout=90)[1])


@in_a_loop
async def test_a_request_that_every_backend_refuses_takes_none_out(proxy):
    async with proxy.before(*[refusing(500)] * 4) as (client, _):
        before = await metric(client, "zoo_proxy_attempts_total")
        reply = await client.post(CHAT, json=chat("Hi"))
        assert (reply.status, await reply.text()) == (500, "no")
        assert await metric(client, "zoo_proxy_attempts_total") == before + 3
        assert set((await proxy.states()).values()) == {"up"}


@in_a_loop
async def test_half_a_reply_is_an_error_and_its_backend_is_tried_again_later(proxy):
    calls = []

    async def breaks_once(request):
        calls.append(request)
        if len(calls) > 1:
            return await answer(request)
        await (await stream(request)).write(EVENT)
        await asyncio.sleep(0.05)
        request.transport.close()
        return await asyncio.Future()

    async with proxy.before(breaks_once) as (client, (url,)), mock_engines.backend(answer) as other:
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await client.post(CHAT, json=chat("Hi"))).read()
        await proxy.admin("/add", url=other)
        assert await proxy.states() == {url: "down", other: "up"}
        while await served_by(client, chat("Hi")) != url:
            assert len(calls) == 1
        assert await proxy.states() == {url: "up", other: "up"}


@in_a_loop
async def test_bad_requests_are_named_and_disturb_no_other(proxy):
    bad = {
        b"{": (400, "not valid JSON"),
        b"[" * 100_000: (400, "nested too deeply"),
        b'{"prompt": "Hi"}': (400, "no valid 'messages'"),
        json.dumps(chat("a" * 9_000_000)).encode(): (400, "larger than any backend's memory"),
        b" " * (10 << 20): (413, "over 9 MiB"),
    }
    async with proxy.before(answer) as (client, (url,)):
        for body, (status, message) in bad.items():
            reply = await client.post(CHAT, data=aiohttp.BytesPayload(body))
            assert reply.status == status
            assert message in (await reply.json())["error"]["message"]
            assert await served_by(client, chat("Hi")) == url
        assert (await client.post("/add", data={"url": closed_address()})).status == 404
    assert "already" in (await proxy.admin("/add", url=f"{url}/v1/"))["error"]["message"]
    assert stat.S_IMODE(Path(proxy.admin_socket).stat().st_mode) & 0o077 == 0


@in_a_loop
async def test_requests_beyond_the_limit_get_503_at_once(proxy):
    may_end = asyncio.Event()

    async def held(request):
        await may_end.wait()
        return await answer(request)

    async with (
        proxy.before(held),
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client,
    ):
        statuses = []
        for reply in asyncio.as_completed(
            [client.post(proxy.url + CHAT, json=chat("Hi")) for _ in range(103)]
        ):
            statuses.append((await reply).status)
            if len(statuses) == 3:
                may_end.set()
    assert statuses == [503] * 3 + [200] * 100


@in_a_loop
async def test_health_and_the_list_of_models_need_one_working_backend(proxy):
    async with proxy.before(closed_address()) as (client, _):
        assert (await client.get("/health")).status == 503
    async with proxy.before(closed_address(), answer) as (client, _):
        assert (await client.get("/health")).status == 200
        assert (await (await client.get("/v1/models")).json())["data"] == [{"id": "mock"}]
    with contextlib.suppress(FileNotFoundError):  # Only Linux has this file.
        assert "tensorflow" not in Path(f"/proc/{proxy.pid}/maps").read_text()


@in_a_loop
async def test_a_rule_takes_over_from_a_model_that_fails(tmp_path):
    folder = shutil.copytree(zoo.load("inference").folder, tmp_path / "model")
    with h5py.File(folder / "model.weights.h5", "r+") as file:
        file["term_weights/dense/dense_1/vars/1"][:] = np.nan
    with running(folder) as broken:
        async with broken.before(answer, answer) as (client, urls):
            assert {await served_by(client, chat(text)) for text in "ab"} == set(urls)
            assert await metric(client, "zoo_proxy_fallbacks_total") == 2


@in_a_loop
async def test_on_mock_engines_the_proxy_learns_which_is_slow(proxy):
    options = Options(iteration_ms="2,10", prefill_ms="0.005,0.025", context_ms=0)
    trace = generator.draw_trace(
        np.random.default_rng(0), "chats", options.engines(2), 120, 1, options
    )
    trace = dataclasses.replace(trace, reply=np.full(len(trace), 30)).at_rate(40)
    async with mock_engines.MockFleet(trace).serving() as urls, proxy.before(*urls):
        _, latency = await mock_engines.replay(trace, proxy.url)
        fast, slow = await proxy.admin("/backends")
    assert slow["decode_factor"] > 1.5 * fast["decode_factor"]
    in_turn = simulation.play(policies.RULES["round_robin"], trace)
    assert latency.mean() < in_turn.latency.mean()


@pytest.fixture
def llama_servers(tmp_path):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama-server on PATH")
    from tiny_llama import write_model

    write_model(path := tmp_path / "tiny.gguf")
    processes = {}
    for url in (closed_address(), closed_address()):
        flags = "--host", "127.0.0.1", "--port", url.rpartition(":")[2], "--threads", "1"
        command = [
            "llama-server",
            "--model",
            path,
            "--chat-template",
            "chatml",
            "-c",
            "8192",
            *flags,
        ]
        processes[url] = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    yield processes
    for process in processes.values():
        process.kill()
        process.wait()


@pytest.mark.slow
@in_a_loop
async def test_two_llama_servers_of_which_one_is_killed_in_the_middle_of_a_run(
    proxy, llama_servers
):
    (doomed, process), (other, _) = llama_servers.items()

    async def complete(client, number):
        request = chat(f"Story {number}", max_tokens=40, ignore_eos=True, stream=number % 2 == 0)
        async with client.post(CHAT, json=request) as reply:
            try:
                content = await reply.read()
            except aiohttp.ClientPayloadError:
                return "cut"
        assert content.endswith(DONE) or json.loads(content)["usage"]["completion_tokens"] == 40
        return "whole"

    for url in llama_servers:
        async with proxy.before(url) as (client, _):
            while (await client.get("/health")).status != 200:
                await asyncio.sleep(0.1)
    async with proxy.before(*llama_servers) as (client, _):
        requests = [asyncio.ensure_future(complete(client, number)) for number in range(40)]
        await asyncio.wait(requests, return_when=asyncio.FIRST_COMPLETED)
        process.kill()
        ends = Counter(await asyncio.gather(*requests))
        assert ends["cut"] <= 4  # It runs four at once. Those in its queue are sent elsewhere.
        assert {await complete(client, number) for number in range(6)} == {"whole"}
        assert await proxy.states() == {doomed: "down", other: "up"}
    assert json.loads(proxy.trace_log.read_text().splitlines()[-1])["output_length"] == 40


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--backend is required"),
        (("--backend=localhost:8000",), "not one backend's address"),
        (("--backend=http://ann:key@localhost",), "must not hold a password"),
        (("--backend=http://localhost", "--memory=1,2"), "--memory has 2 values"),
        (("--backend=http://localhost", "--speedup=2"), "no flag --speedup"),
    ],
)
def test_bad_flags_are_named(flags, message, refuses):
    assert message in refuses("proxy", "--model=inference", *flags)


def test_prefixes_depend_on_the_model_and_on_images_whose_size_does_not_count():
    def read(*parts, model="a"):
        return read_prompt(CHAT, json.dumps(chat(*parts, model=model)).encode(), 16)

    cat, dog = ([{"image_url": {"url": f"data:image/png;base64,{x * 99_999}"}}] for x in "cd")
    first = read("x" * 124, cat)
    assert first.tokens == 1033
    assert (read("x" * 124, dog).keys == first.keys).sum() == 2
    assert not (read("x" * 124, cat, model="b").keys == first.keys).any()
    assert read_prompt("/v1/completions", b'{"prompt": [5, 70000, 9]}', 16).tokens == 3


def test_a_replys_length_comes_from_its_usage_or_else_its_events():
    length = ReplyLength()
    length.add(3 * EVENT)
    assert length.tokens() == 3
    length.add(b'data: {"usage": {"prompt_tokens": 5, "completion_t')
    length.add(b'okens": 12}}\n\n')
    assert length.tokens() == 12
