"""The dashboard: Jinja templates, pandas tables and Plotly figures. It serves all of its own assets."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from tilewright.web import login, pages
from tilewright.web.error_pages import unknown_address
from tilewright.web.rendering import FOLDER, compile_job_templates


def mount(app: FastAPI) -> None:
    """Add the dashboard to an application from `tilewright.service.http.app.create_app`."""
    compile_job_templates()
    app.include_router(pages.router, include_in_schema=False)
    app.include_router(login.router, include_in_schema=False)
    for status in (404, 405):
        app.add_exception_handler(status, unknown_address)
    # Some installations, editable ones among them, are made of links.
    app.mount("/static/plotly", StaticFiles(packages=[("plotly", "package_data")], follow_symlink=True), name="plotly")
    app.mount("/static", StaticFiles(directory=FOLDER / "static", follow_symlink=True), name="static")
