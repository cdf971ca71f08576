"""Scopes in code that pauses: asyncio tasks and generators."""

import asyncio
import contextlib
import gc

import jax
import numpy as np
import pytest

import precisionlab as pl


@pytest.fixture(autouse=True)
def no_scope_stays_open():
    yield
    assert pl.current() == pl.Settings()
    assert jitted_device() == 100


def device():
    return pl.current().device


@jax.jit
def jitted_device():
    return {"h100": 100, "v100": 1, "t4": 4}[device()]


async def in_task(name, read=device):
    with pl.using(device=name):
        await asyncio.sleep(0)
        seen = read()
        await asyncio.sleep(0)
        return seen, read()


def in_generator(name, read=device):
    with pl.using(device=name):
        yield read()
        yield read()


def together(*coroutines):
    async def main():
        return await asyncio.gather(*coroutines, return_exceptions=True)

    return asyncio.run(main())


async def look():
    await asyncio.sleep(0)
    return device()


def test_each_task_sees_its_own_scope():
    assert together(in_task("v100"), look(), in_task("t4")) == [("v100", "v100"), "h100", ("t4", "t4")]


def test_a_task_inherits_from_the_one_that_started_it():
    async def parent():
        with pl.using(device="v100"):
            return await asyncio.gather(look(), in_task("t4"), look())

    assert asyncio.run(parent()) == ["v100", ("t4", "t4"), "v100"]
    with pl.using(device="t4"):
        assert together(look()) == ["t4"]


def test_each_generator_sees_its_own_scope_and_its_caller_none():
    pairs = zip(in_generator("v100"), in_generator("t4"), strict=True)
    assert [(*pair, device()) for pair in pairs] == [("v100", "t4", "h100")] * 2
    paused = in_generator("v100")
    next(paused)
    with pl.using(device="t4"):
        assert (next(paused), device()) == ("v100", "t4")
    del paused
    gc.collect()


def test_an_async_generator_keeps_its_scope_to_itself():
    async def produce():
        with pl.using(device="v100"):
            yield device()
            yield await look()

    async def consume():
        return [(seen, device()) async for seen in produce()]

    assert asyncio.run(consume()) == [("v100", "h100")] * 2


@contextlib.contextmanager
def lent(name):
    with pl.using(device=name):
        yield


@pytest.fixture
def on_a_t4():
    with pl.using(device="t4"):
        yield


def test_fixtures_and_context_managers_lend_their_scope_to_the_caller(on_a_t4):
    assert (device(), jitted_device()) == ("t4", 4)
    with lent("v100"):
        assert (device(), jitted_device()) == ("v100", 1)

    def borrower():
        with lent("v100"):
            yield device()

    assert [(seen, device()) for seen in borrower()] == [("v100", "t4")]


def test_the_decorator_covers_the_whole_of_a_generator_or_coroutine():
    @pl.using(device="v100")
    def generator():
        yield device(), (yield device())

    running = generator()
    assert (next(running), device(), running.send(7)) == ("v100", "h100", ("v100", 7))
    running.close()
    assert together(pl.using(device="t4")(look)(), look()) == ["t4", "h100"]

    async def produce():
        yield 1

    with pytest.raises(TypeError, match="inside it"):
        pl.using(device="t4")(produce)


def test_a_knob_stays_in_the_task_that_wrote_it():
    async def write(value):
        with pl.using():
            pl.backends.fp32_precision = value
            await asyncio.sleep(0)
            return pl.matmul(np.float32([4099]), np.float32([1]))

    assert together(write("tf32"), write("ieee")) == [4100, 4099]


def test_a_jitted_function_is_right_or_refused():
    assert together(in_task("v100", jitted_device)) == [(1, 1)]
    assert list(in_generator("t4", jitted_device)) == [4, 4]
    for name, outcome in zip(
        (1, 4), together(in_task("v100", jitted_device), in_task("t4", jitted_device)), strict=True
    ):
        assert outcome == (name, name) or "cannot follow the settings" in str(outcome)

    def in_its_own_scope():
        with pl.using():
            return jitted_device()

    assert together(in_task("v100", in_its_own_scope), in_task("t4", in_its_own_scope)) == [(1, 1), (4, 4)]


def test_one_scope_can_be_used_again_and_by_two_tasks():
    shared = pl.using(device="v100")

    async def use(pauses):
        with shared:
            for _ in range(pauses):
                await asyncio.sleep(0)
            seen = device()
        return seen, device()

    assert together(use(1), use(3)) == [("v100", "h100")] * 2
