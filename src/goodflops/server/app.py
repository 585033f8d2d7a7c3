"""The routes. Their paths and parameters are public."""

import gzip
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from goodflops.ledger.drill_down import NotFound
from goodflops.planning.levers import as_yaml, levers_of
from goodflops.server import metrics
from goodflops.server.answers import PAGES, PERIOD, Page, Question, indexed, planned
from goodflops.server.responding import Responder, as_json
from goodflops.server.site import Site
from goodflops.spec.errors import GoodflopsError
from goodflops.spec.messages import SCHEMA_VERSION, Message, plain
from goodflops.views import html
from goodflops.views.frame import address
from goodflops.views.plan_workbook import render_workbook

_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_MESSAGE = {"type": "object", "required": ["code", "message"]}
_RESULT = {
    "type": "object",
    "required": ["schema_version", "warnings"],
    "properties": {
        "schema_version": {"type": "integer"},
        "as_of": {"type": "string", "format": "date-time"},
        "error": _MESSAGE,
        "warnings": {"type": "array", "items": _MESSAGE},
    },
}


def _described(name: str, parameters: tuple[str, ...]) -> dict[str, Any]:
    """Return a route's part of the OpenAPI document."""

    def parameter(key: str) -> dict[str, Any]:
        schema = {"type": "string"} | ({"enum": ["en", "zh"]} if key == "lang" else {})
        about = Message(f"api_parameter_{key}").text()
        return {"name": key, "in": "query", "required": key in ("name", "id"), "description": about, "schema": schema}

    listed = [*map(parameter, (*parameters, "lang"))]
    if name == "plan":
        schema = {"type": "object", "additionalProperties": {"type": "string"}}
        listed.append(parameter("levers") | {"style": "form", "explode": True, "schema": schema})
    content = {"application/json": {"schema": _RESULT}}
    responses = {
        status: {"description": Message(f"api_status_{status}").text(), "content": content}
        for status in ("200", "202", "400", "404", "503")
    }
    return {"summary": Message(f"api_{name}").text(), "operationId": name, "parameters": listed, "responses": responses}


def _find(_: Page, question: Question) -> Response:
    index, name = indexed(question)[0], question.need("name").strip()
    carried = (*question.period, ("lang", question.lang))
    for kind, key, look_up in (("team", "name", index.team), ("node", "name", index.node), ("job", "id", index.job)):
        with suppress(NotFound):
            look_up(name)
            return RedirectResponse(address(kind, ((key, name), *carried)), 303)
    raise NotFound("no_such_name", name=name)


def _download(name: str, content: bytes, media_type: str) -> Response:
    return Response(content, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, media_type)


def _yaml(_: Page, question: Question) -> Response:
    return _download("plan.yaml", as_yaml(planned(question).model.cluster, question.lang).encode(), "application/yaml")


def _xlsx(_: Page, question: Question) -> Response:
    return _download("plan.xlsx", render_workbook(planned(question), question.lang), _XLSX)


def _choices(_: Page, question: Question) -> Response:
    site, state = question.site, question.state
    months = state.periods.months if site.ledger else []
    levers = plain(levers_of(state.cluster), question.lang) if site.cluster else []
    return JSONResponse({"schema_version": SCHEMA_VERSION, "months": months, "levers": levers, "warnings": []})


def _metrics(_: Page, question: Question) -> Response:
    return Response(metrics.exposition(question), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _no_page(_: Page, __: Question) -> Response:
    raise NotFound("no_such_page")


def _to_plan(_: Page, question: Question) -> Response:
    return RedirectResponse(address("plan", (("lang", question.lang),)), 303)


@cache
def _packed(name: str) -> tuple[bytes, bytes, str]:
    content = html.asset(name).encode()
    return content, gzip.compress(content, 5), f'"{hashlib.sha256(content).hexdigest()[:20]}"'


def create_app(site: Site) -> FastAPI:
    # The usual pages that show an OpenAPI document load their scripts from another site.
    app = FastAPI(
        title="goodflops", version=version("goodflops"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    responder, pages = Responder(site), {page.name: page for page in PAGES}

    def route(path: str, page: Page, make: Callable[[Page, Question], Response]) -> None:
        async def endpoint(request: Request) -> Response:
            return await responder.respond(request, page, make)

        is_api = path.startswith("/api/")
        described = _described(path.removeprefix("/api/"), page.parameters) if is_api else None
        app.add_api_route(path, endpoint, include_in_schema=is_api, openapi_extra=described)

    for page in PAGES:
        route(f"/{page.path}", page, responder.as_html if page.path or site.ledger else _to_plan)
        route(f"/api/{page.name}", page, as_json)
    bare = Page("statement", pages["statement"].answer, ())
    route("/find", Page("find", bare.answer, ("name", *PERIOD)), _find)
    route("/plan.yaml", pages["plan"], _yaml)
    route("/plan.xlsx", pages["plan"], _xlsx)
    route("/api/choices", bare, _choices)
    route("/metrics", bare, _metrics)

    @app.get("/static/{name}", include_in_schema=False)
    def static(name: str, request: Request) -> Response:
        if name not in html.ASSETS:
            return JSONResponse(GoodflopsError("no_such_page").as_result(site.lang), 404)
        content, packed, tag = _packed(name)
        headers = {"ETag": tag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
        kind = "text/css" if name.endswith(".css") else "text/javascript"
        if request.headers.get("if-none-match") == tag:
            return Response(status_code=304, headers=headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(packed, 200, headers | {"Content-Encoding": "gzip"}, kind)
        return Response(content, 200, headers, kind)

    @app.exception_handler(404)
    async def elsewhere(request: Request, _: Exception) -> Response:
        return await responder.respond(request, pages["statement"], _no_page)

    return app
