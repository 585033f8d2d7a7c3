"""A real Prometheus scrapes the server."""

import json

from served import TOKEN, Client, serving, small_ledger, until


def test_prometheus_scrapes_the_statement_with_the_token(lab, files):
    token = files.save(TOKEN, "token")
    with serving(**small_ledger(files.folder), token_file=token) as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        statement = client.api("statement")
        job = {
            "job_name": "goodflops",
            "scrape_interval": "1s",
            "authorization": {"credentials_file": str(token)},
            "static_configs": [{"targets": [f"127.0.0.1:{client.base_url.port}"]}],
        }
        with (
            lab("prometheus", PROMETHEUS_LAB_PORT="19120", PROMETHEUS_LAB_SCRAPE=json.dumps([job])) as (env, _),
            Client(base_url=env["PROMETHEUS_URL"], trust_env=False) as prometheus,
        ):
            series = until(lambda: prometheus.api("v1/query", query="goodflops_fate_gpu_hours")["data"]["result"])

    assert {one["metric"]["fate"]: float(one["value"][1]) for one in series} == statement["by_fate"]
