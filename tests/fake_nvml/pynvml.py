"""Stands in for NVIDIA's driver on machines without one. FAKE_GPUS describes the cards, as JSON."""

import json
import os
from types import SimpleNamespace

NVML_CLOCK_SM = 1


class NVMLError(Exception):
    pass


def _cards():
    return json.loads(os.environ["FAKE_GPUS"])


def _answer(card, key, default):
    if card.get(key, default) is None:
        raise NVMLError("Not Supported")
    return card.get(key, default)


def nvmlInit():
    if "FAKE_GPUS" not in os.environ:
        raise NVMLError("Driver Not Loaded")


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return len(_cards())


def nvmlDeviceGetHandleByIndex(index):
    return _cards()[index]


def nvmlDeviceGetUUID(card):
    return card["uuid"]


def nvmlDeviceGetName(card):
    return card.get("name", "Fake L4")


def nvmlDeviceGetMemoryInfo(card):
    return SimpleNamespace(total=card.get("mib", 24_000) << 20, used=card.get("used", 0) << 20)


def nvmlDeviceGetUtilizationRates(card):
    return SimpleNamespace(gpu=_answer(card, "use", 0))


def nvmlDeviceGetNumGpuCores(card):
    return _answer(card, "cores", 7_000)


def nvmlDeviceGetMaxClockInfo(card, clock):
    return 2_000


def nvmlDeviceGetComputeRunningProcesses(card):
    each = card.get("each_mib")  # None where the driver doesn't tell
    return [
        SimpleNamespace(pid=pid, usedGpuMemory=each and each << 20) for pid in card.get("pids", [])
    ]
