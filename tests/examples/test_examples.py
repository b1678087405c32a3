"""The examples that need no download, run as a user runs them."""

import os
import pathlib
import socket
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]


def start(script, *arguments, devices=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", f"examples.{script}", *arguments]
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def last_line(process):
    with process:
        try:
            output, _ = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == 0
    return output.splitlines()[-1]


@pytest.mark.parametrize(
    ("script", "least"), [("train_digits", 0.97), ("classify_series", 0.9), ("point_clouds", 0.95)]
)
def test_training_reaches_its_accuracy(script, least):
    label, accuracy = last_line(start(script)).split(": ")
    assert label == "test accuracy"
    assert float(accuracy) >= least


def in_two_processes(*run):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"
    pair = [
        start(*run, coordinator, "--processes=2", f"--process-id={i}", devices=2) for i in (0, 1)
    ]
    return list(map(last_line, pair))


def test_two_processes_pool_a_signal_of_which_each_holds_half():
    line = "This process holds 2097152 of 4194304 samples, and its results agree with NumPy."
    assert in_two_processes("long_signal") == [line] * 2


def test_two_processes_reach_the_loss_of_one():
    run = "data_parallel", "--steps=30"
    lines = [*in_two_processes(*run), last_line(start(*run))]
    setups, losses = zip(*(line.split(", loss: ") for line in lines), strict=True)
    assert setups == ("processes: 2, devices: 4",) * 2 + ("processes: 1, devices: 1",)
    alone = float(losses[-1])
    assert alone < 2.1  # chance is 2.3
    assert [float(loss) for loss in losses] == pytest.approx([alone] * 3, rel=1e-3)
