import sys
from pathlib import Path

import numpy as np
import pytest

import hodojax as hj
from hodojax._runtime import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The limits are Linux's.")

V1, V2, NONE = "memory/{}memory.limit_in_bytes", "{}memory.max", 2**63 - 4096


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {V2.format(""): 5000}, 5000),
        ("0::/job/step", {V2.format("job/"): 5000, V2.format("job/step/"): "max"}, 5000),
        ("0::/job", {V2.format("job/"): "max", V2.format("other/"): 5000}, np.inf),
        ("4:memory:/job\n2:cpu:/x\n0::/", {V1.format(""): NONE, V1.format("job/"): 5000}, 5000),
        ("4:memory:/docker/unseen", {V1.format(""): 5000}, 5000),
    ],
)
def test_the_tightest_control_group_counts(tmp_path, groups, files, limit):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory._container_bytes(tmp_path) == limit


def test_a_job_beyond_the_containers_limit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "_container_bytes", lambda root: 1e6)
    with pytest.raises(ValueError, match=r"1\.0 MB is available"):
        hj.hitting_costs(hj.envs.gridworld(np.zeros((30, 30), bool)))


@pytest.mark.parametrize(("kind", "usage"), [("RLIMIT_AS", "VmSize:"), ("RLIMIT_DATA", "VmData:")])
def test_a_job_beyond_what_the_process_has_left_is_refused(kind, usage):
    import resource

    mdp, kind = hj.envs.gridworld(np.zeros((110, 110), bool)), getattr(resource, kind)
    words = Path("/proc/self/status").read_text().split()
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (1024 * int(words[words.index(usage) + 1]) + 5 * 10**8, before[1]))
    try:
        assert memory.host_bytes() == pytest.approx(5e8, rel=0.2)
        with pytest.raises(ValueError, match="MB is available"):
            hj.hitting_costs(mdp)
    finally:
        resource.setrlimit(kind, before)
