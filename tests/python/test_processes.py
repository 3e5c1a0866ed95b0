"""Signals, and the interpreter's exit."""

import pytest

# Each call would take minutes, so a child that ignores the signal runs into the fixture's limit.
LONG_CALLS = """
import numpy as np, fewbits as fb

def filled(*shape):
    return np.broadcast_to(np.float32(0.3), shape)

deep = np.full((512, 1 << 14), 0.3, np.float16)
square = np.full((8192, 8192), 0.3, np.float16)
slow = {"operands": "fp16", "accumulate": "fp16/1,rounding=stochastic"}
layer = fb.Mlp(square, square, **slow)
calls = {
    "one tile": lambda: fb.matmul(deep, deep.T, **slow),
    "fp32": lambda: fb.matmul(square, square, operands="fp16"),
    "device": lambda: fb.matmul(square, square, operands="fp16", accumulate="h100"),
    "exact": lambda: fb.matmul(square, square, operands="fp16", accumulate="exact"),
    "layer": lambda: layer(square),
    "scale": lambda: fb.choose_scale(filled(1 << 36), "e4m3fn", method="mse"),
    "columns": lambda: fb.choose_scale(filled(1 << 32, 32), "e4m3fn", axis=0),
    "save": lambda: fb.save("/dev/null", filled(1 << 36), fmt="bf16"),
}
"""

STOP_EACH = """
import signal, time
signal.signal(signal.SIGALRM, signal.default_int_handler)
for name, call in calls.items():
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    started = time.process_time()
    try:
        call()
    except KeyboardInterrupt:
        # Processor time, which a busy machine does not stretch.
        assert time.process_time() - started < 2, name
        print(name)
"""


@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_stops_long_calls(python, threads):
    stopped = python("-c", LONG_CALLS + STOP_EACH, env={"FEWBITS_THREADS": threads})
    assert len(stopped.splitlines()) == 8


def test_ctrl_c_stops_a_call_while_other_threads_use_every_core(python):
    others = """
import threading
for _ in range(2):
    threading.Thread(target=calls["layer"], daemon=True).start()
calls = {"layer": calls["layer"]}
"""
    assert python("-c", LONG_CALLS + others + STOP_EACH, env={"FEWBITS_THREADS": "2"}) == "layer\n"


def test_ctrl_c_stops_a_read_from_a_silent_pipe(python):
    script = """
import os, signal, fewbits as fb
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    fb.load(f"/proc/self/fd/{os.pipe()[0]}", dtype="fp32")
except KeyboardInterrupt as error:
    print(error.__context__)
"""
    assert python("-c", script).strip() == "None"


def test_an_interrupted_save_keeps_the_old_file(python, tmp_path):
    (tmp_path / "x.npy").write_bytes(b"old")
    script = """
import signal, numpy as np, fewbits as fb
x = np.full(1 << 23, 0.3, np.float32)
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.005)
    fb.save("x.npy", x, fmt="bf16,rounding=stochastic")
except KeyboardInterrupt:
    pass
"""
    python("-c", script, cwd=tmp_path, env={"FEWBITS_ISA": "scalar"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"x.npy": b"old"}


@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_handler_that_returns_and_multiplies_leaves_the_paused_product_right(python, threads):
    script = """
import signal, numpy as np, fewbits as fb
x, small = np.ones((256, 2048), np.float32), np.full((64, 64), 3, np.float32)
results = []
signal.signal(signal.SIGALRM, lambda *_: results.append(fb.matmul(small, small)))
signal.setitimer(signal.ITIMER_REAL, 0.05)
y = fb.matmul(x, x.T, accumulate="fp16/1,rounding=stochastic")
print(np.unique(y), np.unique(results))
"""
    printed = python("-c", script, env={"FEWBITS_THREADS": threads})
    assert printed.strip() == "[2048.] [576.]"


@pytest.mark.parametrize(
    "call",
    [
        "fb.quantize(x[0], 'e4m3fn')",
        "fb.quantize([0.3] * 99, np.float16)",
        "fb.Quantized(codes, 'e4m3fn').dequantize()",
        "fb.matmul(x, x, operands='fp16', accumulate='fp16/1,rounding=stochastic')",
    ],
)
def test_python_exits_cleanly_under_daemon_threads(python, call):
    script = f"""
import threading, time, numpy as np, fewbits as fb
x, codes = np.ones((2048, 2048), np.float32), np.ones(99, np.uint8)
def work():
    while True:
        {call}
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert python("-c", script).strip() == "done"
