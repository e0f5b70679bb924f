"""The dashboard: Jinja templates, pandas tables and Plotly figures, with every asset served from here."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from tilewright.web import pages


def mount(app: FastAPI) -> None:
    """Add the dashboard to the application that `tilewright.service.app.create_app` made."""
    app.include_router(pages.router, include_in_schema=False)
    app.mount("/static/plotly", StaticFiles(packages=[("plotly", "package_data")]), name="plotly")
    # An editable installation is made of links.
    app.mount("/static", StaticFiles(directory=pages.FOLDER / "static", follow_symlink=True), name="static")
