"""The dashboard: Jinja templates, pandas tables and Plotly figures, with every asset served from here."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from tilewright.web import login, pages


def mount(app: FastAPI) -> None:
    """Add the dashboard to the application that `tilewright.service.app.create_app` made."""
    app.include_router(pages.router, include_in_schema=False)
    app.include_router(login.router, include_in_schema=False)
    # Some installations, editable ones among them, are made of links.
    app.mount("/static/plotly", StaticFiles(packages=[("plotly", "package_data")], follow_symlink=True), name="plotly")
    app.mount("/static", StaticFiles(directory=pages.FOLDER / "static", follow_symlink=True), name="static")
