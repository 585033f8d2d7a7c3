"""When guard acts, when it only alerts, and when it waits."""

import json

import ledgers
import pytest
from guarded_jobs import World
from synthetic_jobs import Job

import goodflops
from goodflops.guarding.trail import sole_guard
from goodflops.spec.messages import Message
from goodflops.spec.observations import NodeEvent, Signal

pytestmark = pytest.mark.slow


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    assert world.warnings == []


def outcomes(decisions):
    return [(one.action, one.reason.code.removeprefix("guard_")) for one in decisions]


def freeze(world, *ranks, **facts):
    world.submit(**facts).stall(world.now_s, frozen=ranks)
    return world.wait(12)


def test_a_frozen_host_is_drained_alone_and_the_trail_holds_the_evidence(world):
    (decision,) = freeze(world, 2, 3)

    entries = [json.loads(line) for line in (world.folder / "audit.jsonl").read_text().splitlines()]
    assert world.commands == ["drain b", "requeue 7"]
    assert (decision.trigger, decision.culprit_ranks) == ("missing", [2, 3])
    assert [one["action"] for one in entries] == ["guard_decision", "drain", "requeue", "guard_outcome"]
    assert "ranks 2, 3" in entries[0]["decision"]["evidence"][0]


def test_a_healthy_job_and_a_silence_within_its_rhythm_are_left_alone(world):
    job = world.submit()
    job.stall(world.now_s, frozen=(1,), says={None: {"patience_s": 90}})
    assert world.wait(85) == []
    job.stalled_s, job.frozen = None, ()

    assert world.wait(600, 5) == world.commands == []


def test_a_rank_that_thaws_while_guard_makes_sure_is_left_alone(world):
    job = world.submit()
    job.stall(world.now_s, frozen=(1,))
    world.wait(7)
    job.stalled_s, job.frozen = None, ()

    assert world.wait(30) == []


def test_a_stall_is_found_where_all_the_sampled_ranks_are_dead(world):
    world.start_guard("bad_nodes_at_once=4")
    world.submit(" ".join(f"n{rank}" for rank in range(12))).stall(world.now_s, frozen=(0, 4, 8, 11))

    assert [one.nodes for one in world.wait(15)] == [["n0", "n11", "n4", "n8"]]


@pytest.mark.parametrize(("rank", "grace_s"), [(2, 30), (0, 120)])
def test_a_living_rank_gets_longer(world, rank, grace_s):
    world.submit().stall(world.now_s, stopped=(rank,))

    assert world.wait(grace_s - 1) == []
    assert outcomes(world.wait(15)) == [("restart", "stalled")]


@pytest.mark.parametrize(
    "says",
    [
        {0: {"excuse": "checkpoint"}},
        {0: {"excuse": "evaluation"}},
        {0: {"excuse": "files"}},
        {0: {"excuse": "upload", "state": "paused"}},
        {3: {"excuse": "checkpoint", "state": "paused"}},
    ],
    ids=str,
)
def test_a_long_checkpoint_or_evaluation_is_no_hang(world, says):
    world.submit().stall(world.now_s, stopped=(0,), says=says)

    assert world.wait(3500, 20) == []
    assert outcomes(world.wait(300, 20)) == [("alert", "long_pause")]
    assert world.commands == []


def test_having_been_busy_does_not_excuse_a_frozen_rank(world):
    job = world.submit(says={2: {"excuse": "busy"}})
    job.stall(world.now_s, frozen=(2,))

    assert outcomes(world.wait(30)) == [("restart", "stalled")]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"steps": 21, "odd": {2: (20, 2, {"input_sizes": [[7]], "retired": False})}, "stopped": ()}, "mismatch"),
        ({"stopped": (2,), "says": {2: {"state": "failed", "error": "ValueError: bad batch"}}}, "own_error"),
        ({"stopped": (2,), "says": {2: {"state": "failed", "error": "OutOfMemoryError: CUDA"}}}, "own_error"),
        ({"frozen": (3,), "stopped": (2,), "says": {2: {"state": "failed", "error": "KeyError: 1"}}}, "own_error"),
        ({"stopped": (2,), "says": {2: {"state": "finished"}}}, "left_early"),
        ({"stopped": (2,), "says": {None: {"patience_s": None}}}, "no_rhythm"),
        ({"stopped": (2,), "says": {2: {"host": "elsewhere"}}}, "host_unknown"),
        ({"frozen": (1, 2, 3)}, "no_culprit"),
        ({"frozen": (0, 1, 2, 3)}, "unheard"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_node_is_drained_for_what_is_not_its_fault(world, fault, reason):
    world.submit().stall(world.now_s, **fault)

    assert outcomes(world.wait(900, 10)) == [("alert", reason)]
    assert world.commands == []


def test_an_error_of_the_hardware_is_the_nodes_fault(world):
    errors = {2: "AcceleratorError: CUDA error: uncorrectable ECC error encountered", 0: "RuntimeError: Timed out"}
    says = {rank: {"state": "failed", "error": error} for rank, error in errors.items()}
    world.submit().stall(world.now_s, stopped=(2,), says=says)

    world.wait(12)

    assert world.commands == ["drain b", "requeue 7"]


def test_a_finished_job_is_never_requeued(world):
    world.submit().stall(world.now_s, says={None: {"state": "finished"}})
    assert world.wait(4000, 50) == []
    world.confirm = lambda job: False

    (decision,) = freeze(world, 1, name="8")

    assert (decision.error.code, world.commands) == ("guard_job_ended", [])


def test_slowness_is_told_once_and_never_acted_on(world):
    job = world.submit()
    job.stall(world.now_s, slow={3: 1.5}, silence_s=0)
    job.stalled_s, job.says = None, {None: {"is_slower": True}}

    (decision,) = world.wait(100)

    assert (decision.action, decision.trigger, decision.culprit_ranks) == ("alert", "slow", [3])


def test_only_queues_that_opted_in_and_jobs_that_can_restart(world):
    other = freeze(world, 1, queue="debug")
    fragile = freeze(world, 1, name="8", hosts="c c d d", why_no_restart=Message("guard_no_requeue"))

    assert outcomes(other + fragile) == [("alert", "queue_not_in"), ("alert", "no_requeue")]
    assert world.commands == []


def test_a_dry_run_changes_nothing_and_does_not_stand_in_for_a_real_one(world):
    world.start_guard(apply=False)
    dry = freeze(world, 1)
    world.start_guard(apply=False)
    assert (outcomes(dry), world.wait(20), world.commands) == ([("restart", "stalled")], [], [])

    world.start_guard()
    world.wait(5)

    assert world.commands == ["drain a", "requeue 7"]


def test_many_nodes_at_once_are_only_told(world):
    jobs = [world.submit(f"a{n} b{n} c{n}", name=str(n)) for n in range(3)]
    decisions = []
    for job in jobs:
        job.stall(world.now_s, frozen=(1,))
        decisions += world.wait(1)

    assert outcomes(decisions + world.wait(20)) == [("alert", "many_at_once")] * 3
    assert world.commands == []


def test_the_cap_on_drains_outlasts_a_restart_of_guard_and_ends_with_the_hour(world):
    decisions = []
    for number, pause_s in enumerate([400, 400, 3000, 0]):
        world.start_guard("drains_per_hour=2")
        decisions += freeze(world, 1, name=str(number), hosts=f"a b{number} c")
        world.jobs.clear()
        world.now_s += pause_s

    assert [reason for _, reason in outcomes(decisions)] == ["stalled", "stalled", "drains_spent", "stalled"]


def test_the_cap_on_restarts_and_a_fault_that_follows_its_rank(world):
    world.start_guard("restarts_per_job=2", "bad_nodes_at_once=9")
    spent = [one for n in range(3) for one in freeze(world, n, hosts=f"a{n} b{n} c{n}", restarts=n)]
    follows = [one for n in range(2) for one in freeze(world, 1, hosts=f"d{n} e{n} f{n}", restarts=n, name="8")]

    assert [reason for _, reason in outcomes(spent)] == ["stalled", "stalled", "restarts_spent"]
    assert [reason for _, reason in outcomes(follows)] == ["stalled", "follows_rank"]


def test_a_restarted_guard_neither_acts_nor_alerts_twice(world):
    job = world.submit()
    job.stall(world.now_s, frozen=(1,))
    world.wait(12)
    freeze(world, 1, name="8", hosts="c d e", queue="debug")
    # The scheduler may list a requeued attempt a little longer.
    world.jobs.append(job)
    with (world.folder / "audit.jsonl").open("a") as trail:
        trail.write('[]\n{"action": "ingest"}\n{"action": "guard_decision", "scheduler": "pla')

    world.start_guard()

    assert (world.wait(60), world.commands) == ([], ["drain a", "requeue 7"])


def test_a_guard_that_died_between_the_steps_takes_only_the_rest(world):
    def die(job):
        world.commands.append("drain a")
        raise KeyboardInterrupt

    world.restart, world.jobs = die, []
    with pytest.raises(KeyboardInterrupt):
        freeze(world, 1)
    del world.restart

    world.start_guard("drains_per_hour=1", "restarts_per_job=1", "bad_nodes_at_once=1")
    world.wait(10)

    assert world.commands == ["drain a", "requeue 7"]


def test_a_job_is_not_restarted_onto_a_node_that_could_not_be_drained(world):
    world.refuses = ("drain",)

    (decision,) = freeze(world, 1) + world.wait(60)

    assert world.commands == []
    assert "Access denied" in decision.to_dict()["error"]


def test_one_jobs_bad_files_do_not_end_the_watch(world):
    bad = world.submit(name="6", hosts="x y z")
    bad.says = {None: {"world_size": 10**5, "calls": 10**400, "groups": {"1": "["}}, 1: {"written_s": "soon"}}

    freeze(world, 1)

    assert world.commands == ["drain a", "requeue 7"]


def warn(world, *nodes, code="48", **rows):
    ledger = world.folder / "ledger"
    signals = [Signal("", node, "0", world.now_s - 100, "xid", 1, code) for node in nodes]
    ledgers.add(ledger, signals=signals, **rows)
    world.start_guard(ledger=ledger)
    return ledger


def test_a_job_is_moved_only_after_its_checkpoint_also_by_a_later_guard(world):
    job = world.submit(says={None: {"can_checkpoint": True}})
    ledger = warn(world, "b.example.org")
    asked = world.wait(5)
    request = json.loads((job.run / "request.json").read_text())
    job.says = {
        None: {"can_checkpoint": True, "answered": request["id"]},
        0: {"checkpointed_s": 1},
        3: {"state": "paused"},
    }
    world.start_guard(ledger=ledger)
    assert (outcomes(asked), world.wait(70), world.commands) == ([("checkpoint", "before_crash")], [], ["drain b"])

    del job.says[3]

    assert outcomes(world.wait(130)) == [("restart", "checkpointed")]
    assert world.commands == ["drain b", "requeue 7"]


def test_a_job_is_not_moved_while_a_rank_that_heard_late_may_save_again(world):
    job = world.submit(says={None: {"can_checkpoint": True}})
    warn(world, "b")
    world.wait(5)
    heard = {"can_checkpoint": True, "answered": json.loads((job.run / "request.json").read_text())["id"]}
    job.says = {None: heard | {"checkpointed_s": world.now_s}, 0: {"checkpointed_s": None}}
    assert world.wait(30) == []

    del job.says[0]

    assert outcomes(world.wait(10)) == [("restart", "checkpointed")]


def test_a_job_that_confirms_no_checkpoint_runs_on(world):
    world.submit(says={None: {"can_checkpoint": True}})
    warn(world, "b")

    assert outcomes(world.wait(1200, 120)) == [("checkpoint", "before_crash"), ("alert", "no_checkpoint")]
    assert world.commands == ["drain b"]


@pytest.mark.parametrize(
    ("nodes", "can_checkpoint", "reasons"),
    [
        ("b", False, {"cannot_checkpoint"}),
        ("z", True, {"no_job_there"}),
        ("abz", True, {"many_at_once", "no_job_there"}),
    ],
)
def test_other_warnings_are_only_told_and_only_once(world, nodes, can_checkpoint, reasons):
    world.submit(says={None: {"can_checkpoint": can_checkpoint}})
    warn(world, *nodes)

    decisions = world.wait(180, 60)

    assert (len(decisions), set(outcomes(decisions))) == (len(nodes), {("alert", reason) for reason in reasons})
    assert world.commands == []


def test_errors_of_programs_and_signs_from_before_a_repair_are_no_warning(world):
    world.submit(says={None: {"can_checkpoint": True}})
    warn(world, "a", code="13")
    warn(world, "b", node_events=[NodeEvent("c", "b", world.now_s - 90, world.now_s - 30, "down")])

    assert world.wait(3) == []


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"scheduler": "k8s"}, "unknown_word"),
        ({"scheduler": "kubernetes:"}, "guard_needs_folder"),
        ({"apply": True}, "guard_needs_queues"),
        ({"every_s": 0}, "out_of_range"),
        ({"overrides": ["guard.webhooks.ops.url=ftp://127.0.0.1/secret"]}, "webhook_bad_url"),
        ({"overrides": ["guard.webhooks.ops.url_env=NOT_SET_ANYWHERE"]}, "webhook_variable_unset"),
        ({}, "guard_already_runs"),
    ],
)
def test_a_bad_set_up_is_refused_before_any_look(tmp_path, options, code):
    trail = tmp_path / "audit.jsonl"

    with sole_guard(trail, "slurm", True), pytest.raises(goodflops.GoodflopsError) as caught:
        goodflops.guard(audit=trail, **options)

    assert caught.value.code == code
    assert "secret" not in caught.value.text()


def test_a_rank_that_freezes_just_after_a_requested_dump_is_named(tmp_path):
    stalled_s = 1_793_500_000
    Job(3, stops={2: (20, 0)}, dead=(2,), start_s=stalled_s - 1).write(tmp_path / "dumps")
    Job(3, steps=17, dead=(0, 1), start_s=stalled_s - 1).write(tmp_path / "dumps")
    for rank, (written_s, dumped_s) in enumerate([(10, 3), (10, 3), (0, 0)]):
        facts = {"goodflops_progress": 1, "rank": rank, "world_size": 3, "host": f"n{rank}", "state": "running"}
        facts |= {"started_s": 1e9, "advanced_s": stalled_s, "patience_s": 3, "calls": 60}
        facts |= {"written_s": stalled_s + written_s, "dumped_s": stalled_s + dumped_s}
        (tmp_path / f"rank_{rank}.progress.json").write_text(json.dumps(facts))

    result = goodflops.diagnose(tmp_path)

    assert (result.verdict, result.culprit_hosts) == ("missing", ["n2"])
