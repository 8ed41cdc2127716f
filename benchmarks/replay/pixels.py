"""Sample 32 transitions of stacked frames, from buffers that store each frame once."""

from functools import partial

from benchmarks.checks import check_full, check_stacks
from benchmarks.peers import cpprb
from benchmarks.replay.inputs import FRAME_STACK, PIXEL_BATCH_SIZE, PIXEL_CAPACITY, PIXEL_EPISODES, pixel_episode
from benchmarks.report import Result, at_most, speedup
from benchmarks.timing import median_microseconds
from relive.replay import ReplayBuffer


def run() -> list[Result]:
    buffer = _filled_buffer()
    times = median_microseconds({"relive": partial(buffer.sample, PIXEL_BATCH_SIZE), "cpprb": cpprb.pixels()})
    return [
        speedup("pixels", times.pop("relive"), times, unit="µs", bar=1),
        at_most("pixels, memory", buffer.nbytes / len(buffer), unit="bytes a step", bar=7_400),
    ]


def _filled_buffer() -> ReplayBuffer:
    buffer = ReplayBuffer(PIXEL_CAPACITY, frame_stack=FRAME_STACK, seed=0)
    episode = pixel_episode()
    for _ in range(PIXEL_EPISODES):
        for step in zip(*episode, strict=True):
            buffer.add_step(*step)
    batch = buffer.sample(PIXEL_BATCH_SIZE)
    check_full(len(buffer), PIXEL_CAPACITY)
    check_stacks(episode, batch.action, batch.obs, batch.next_obs)
    return buffer
