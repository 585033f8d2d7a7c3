"""goodflops estimate train, infer and fabric"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from goodflops.cli.options import Html, Json, Lang, Overrides, described, help_text, option
from goodflops.cli.output import EXIT_BAD_NEWS, Output, refuse_to_overwrite, reporting
from goodflops.spec.errors import GoodflopsError

TRAIN_EXAMPLE = """\
goodflops estimate train --model llama3-70b --tokens 2T --gpu h100-sxm --gpus 1024 --price 2.5 --currency USD
goodflops estimate train --model qwen3-235b-a22b --tokens 1T --gpu h800-sxm --deadline-days 30"""
INFER_EXAMPLE = """\
goodflops estimate infer --model llama3-70b --gpu h200-sxm --precision fp8 --input-len 2000 --output-len 500 \\
  --requests-per-s 40 --most-ttft-ms 1000 --most-tpot-ms 40"""
FABRIC_EXAMPLE = "goodflops estimate fabric --cluster cluster.yaml --fail-links 4 --out routes"

# Numbers stay text until the workload's own fields read them, so that 15T, 8K and 200万 work as in the cluster file.
Cluster = Annotated[Path | None, option("cluster", "FILE", "estimate_cluster")]
Pool = Annotated[str | None, option("pool", "NAME")]
Workload = Annotated[str | None, option("workload", "NAME")]
Model = Annotated[str | None, option("model", "NAME|FILE")]
Gpu = Annotated[str | None, option("gpu", "NAME")]
Gpus = Annotated[str | None, option("gpus", "N")]
Tp = Annotated[str | None, option("tp", "N")]
DeadlineDays = Annotated[str | None, option("deadline-days", "N")]
Price = Annotated[str | None, option("price", "AMOUNT")]
Currency = Annotated[str | None, option("currency", "CODE")]
Runs = Annotated[Path | None, option("runs", "FILE")]
Calibrate = Annotated[bool, option("calibrate")]
Out = Annotated[Path | None, option("out", "FILE", "calibration_out")]

app = typer.Typer(
    help=help_text("estimate"), epilog=described("train", TRAIN_EXAMPLE), no_args_is_help=True, rich_markup_mode=None
)


@app.command("train", help=help_text("train"), epilog=described("train", TRAIN_EXAMPLE))
def train(
    context: typer.Context,
    model: Model = None,
    tokens: Annotated[str | None, option("tokens", "N")] = None,
    gpu: Gpu = None,
    gpus: Gpus = None,
    deadline_days: DeadlineDays = None,
    seq: Annotated[str | None, option("seq", "N")] = None,
    global_batch: Annotated[str | None, option("global-batch", "N")] = None,
    micro_batch: Annotated[str | None, option("micro-batch", "N")] = None,
    precision: Annotated[str | None, option("precision", "bf16|fp16|fp8|fp4")] = None,
    tp: Tp = None,
    pp: Annotated[str | None, option("pp", "N")] = None,
    vp: Annotated[str | None, option("vp", "N")] = None,
    cp: Annotated[str | None, option("cp", "N")] = None,
    ep: Annotated[str | None, option("ep", "N")] = None,
    dp: Annotated[str | None, option("dp", "N")] = None,
    stage_layers: Annotated[str | None, option("stage-layers", "N,N,...")] = None,
    dp_sharding: Annotated[str | None, option("dp-sharding", "WORD")] = None,
    recompute: Annotated[str | None, option("recompute", "WORD")] = None,
    seq_parallel: Annotated[str | None, option("seq-parallel", "yes|no")] = None,
    tp_overlap: Annotated[str | None, option("tp-overlap", "yes|no")] = None,
    flash_attention: Annotated[str | None, option("flash-attention", "yes|no")] = None,
    lora: Annotated[str | None, option("lora", "yes|no")] = None,
    task_utilisation: Annotated[str | None, option("task-utilisation", "SHARE")] = None,
    price: Price = None,
    currency: Currency = None,
    cluster: Cluster = None,
    pool: Pool = None,
    workload: Workload = None,
    overrides: Overrides = None,
    runs: Runs = None,
    calibrate: Calibrate = False,
    out: Out = None,
    html: Html = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    _run("train", context.params)


@app.command("infer", help=help_text("infer"), epilog=described("infer", INFER_EXAMPLE))
def infer(
    context: typer.Context,
    model: Model = None,
    input_len: Annotated[str | None, option("input-len", "N")] = None,
    output_len: Annotated[str | None, option("output-len", "N")] = None,
    gpu: Gpu = None,
    gpus: Annotated[str | None, option("gpus", "N", "serving_gpus")] = None,
    tp: Annotated[str | None, option("tp", "N", "serving_tp")] = None,
    precision: Annotated[str | None, option("precision", "bf16|fp16|fp8|fp4")] = None,
    kv_precision: Annotated[str | None, option("kv-precision", "bf16|fp16|fp8")] = None,
    mode: Annotated[str | None, option("mode", "WORD")] = None,
    concurrency: Annotated[str | None, option("concurrency", "N")] = None,
    requests_per_s: Annotated[str | None, option("requests-per-s", "N")] = None,
    load_share: Annotated[str | None, option("load-share", "SHARE")] = None,
    most_ttft_ms: Annotated[str | None, option("most-ttft-ms", "N")] = None,
    most_tpot_ms: Annotated[str | None, option("most-tpot-ms", "N")] = None,
    requests: Annotated[str | None, option("requests", "N")] = None,
    deadline_days: DeadlineDays = None,
    price: Price = None,
    currency: Currency = None,
    cluster: Cluster = None,
    pool: Pool = None,
    workload: Workload = None,
    overrides: Overrides = None,
    runs: Runs = None,
    calibrate: Calibrate = False,
    out: Out = None,
    html: Html = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    _run("infer", context.params)


def _run(purpose: Literal["train", "infer"], parameters: dict[str, Any]) -> None:
    given = {name: value for name, value in parameters.items() if value not in (None, False, ())}
    html, runs, out = (Path(given.pop(name)) if name in given else None for name in ("html", "runs", "out"))
    calibrate = given.pop("calibrate", False)
    with reporting(given.pop("lang", None), given.pop("as_json", False)) as output:
        refuse_to_overwrite([given.get("cluster"), given.get("model"), runs], html, out)
        if out and not calibrate:
            raise GoodflopsError("needs_key", "--out", other="--calibrate")
        if runs:
            _predict(purpose, runs, (out or Path("calibration.yaml")) if calibrate else None, given, html, output)
            return
        if calibrate:
            raise GoodflopsError("needs_key", "--calibrate", other="--runs")
        if purpose == "train":
            from goodflops.estimate.training import estimate_train
            from goodflops.views.training_page import training_document

            training = estimate_train(**given)
            output.show(training, lambda _: training_document(training, output.lang), html)
            is_bad_news = training.is_bad_news
        else:
            from goodflops.estimate.inference import estimate_infer
            from goodflops.views.inference_page import inference_document

            serving = estimate_infer(**given)
            output.show(serving, lambda _: inference_document(serving, output.lang), html)
            is_bad_news = not serving.meets_limits
    raise typer.Exit(EXIT_BAD_NEWS if is_bad_news else 0)


def _predict(
    purpose: Literal["train", "infer"],
    runs: Path,
    out: Path | None,
    given: dict[str, Any],
    html: Path | None,
    output: Output,
) -> None:
    from goodflops.estimate.calibration_file import calibration_text
    from goodflops.estimate.validation import estimate_runs
    from goodflops.views.runs_page import runs_document

    for name in sorted(given.keys() - {"cluster", "overrides"}):
        raise GoodflopsError("either_or", "--" + name.replace("_", "-"), other="--runs")
    result = estimate_runs(purpose, runs, calibrate=bool(out), **given)
    if out:
        output.save(out, calibration_text(result, out, output.lang))
    output.show(result, lambda _: runs_document(result, output.lang), html)


@app.command("fabric", help=help_text("fabric"), epilog=described("fabric", FABRIC_EXAMPLE))
def fabric(
    cluster: Annotated[Path, option("cluster", "FILE", "fabric_cluster")],
    pool: Pool = None,
    queue_pairs: Annotated[int, option("queue-pairs", "N")] = 16,
    fail_links: Annotated[int, option("fail-links", "N")] = 0,
    seed: Annotated[int, option("seed", "N", "fabric_seed")] = 0,
    out: Annotated[Path | None, option("out", "DIR", "fabric_out")] = None,
    overrides: Overrides = None,
    html: Html = None,
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.estimate.fabric import estimate_fabric
        from goodflops.views.fabric_page import fabric_document, paths_csv, rank_order_csv

        refuse_to_overwrite([cluster], html)
        plan = estimate_fabric(
            cluster, overrides=overrides or (), pool=pool, queue_pairs=queue_pairs, fail_links=fail_links, seed=seed
        )
        if out:
            output.save(out / "paths.csv", paths_csv(plan))
            output.save(out / "rank-order.csv", rank_order_csv(plan))
        output.show(plan, lambda most_rows: fabric_document(plan, output.lang, most_rows), html)
