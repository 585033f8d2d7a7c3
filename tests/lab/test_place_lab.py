"""`place --apply` on a real Slurm and a real API server."""

import json
import time

import pytest
from guarded_slurm import run, until

import goodflops


def placed(files, submit, apply=True, **job):
    place = {"gpu": "h100-sxm", "price_per_gpu_hour": 1, "submit": submit}
    cluster = files.save(json.dumps({"currency": "CNY", "places": {"lab": place}}), "cluster.yaml")
    task = files.save(json.dumps({"name": "试验 1; x", "gpus": 16, "hours": 1, "gpu": "h100-sxm"} | job), "job.yaml")
    return goodflops.place(task, cluster=cluster, apply=apply, audit=files.folder / "audit.jsonl" if apply else None)


def trail(files):
    return [json.loads(line) for line in (files.folder / "audit.jsonl").read_text().splitlines()]


def test_slurm_runs_the_job_or_holds_it_for_its_hour(files, lab, monkeypatch):
    submit = {"scheduler": "slurm:", "queue": "gpu", "account": "product"}
    monkeypatch.chdir(files.folder)
    monkeypatch.setenv("TZ", "Asia/Shanghai")
    files.save("#!/bin/sh\ntrue\n", "run.sh")
    with lab("slurm", SLURM_LAB_PORT="16890") as (environment, _):
        monkeypatch.setenv("SLURM_CONF", environment["SLURM_CONF"])
        placed(files, submit, apply=False, command="true")
        assert run("squeue", "-h", "--states=all") == ""

        at_once = placed(files, submit, command='echo "$SLURM_JOB_NAME $SLURM_JOB_NUM_NODES $SLURM_JOB_ACCOUNT $TZ"')
        later = placed(
            files, submit, script="run.sh", earliest=time.strftime("%Y-%m-%d", time.gmtime(time.time() + 3 * 86400))
        )
        with pytest.raises(goodflops.GoodflopsError, match="partition"):
            placed(files, submit | {"queue": "none"}, command="true")

        log = files.folder / f"slurm-{at_once.job_id}.out"
        assert until(lambda: log.exists() and log.read_text()) == "试验 1; x 2 product Asia/Shanghai\n"
        assert run("squeue", "-h", f"--jobs={later.job_id}", "-o", "%r %l %b") == "BeginTime 1:40:00 gres:gpu:8"
    assert [entry.get("job_id", "-") for entry in trail(files)] == ["-", at_once.job_id, "-", later.job_id, "-", None]


def test_kubernetes_binds_the_jobs_pods(files, lab, monkeypatch):
    with lab("kubernetes", KUBERNETES_LAB_PORT="16473") as (environment, _):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)

        result = placed(files, {"scheduler": "kubernetes:lab", "account": "default"}, image="none", command="true")
        with pytest.raises(goodflops.GoodflopsError) as twice:
            placed(files, "kubernetes:", image="none", command="true")

        until(lambda: len(set(run("kubectl", "get", "pods", "-o", "jsonpath={.items[*].spec.nodeName}").split())) == 2)
        assert run("kubectl", "get", "service", "job-1-x", "-o", "jsonpath={.spec.clusterIP}") == "None"
    assert (result.job_id, trail(files)[1]["job_id"], twice.value.code) == (
        "default/job-1-x",
        "default/job-1-x",
        "k8s_exists",
    )
