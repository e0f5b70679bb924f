"""The dashboard's routes, a module for each question. All of a page's state is in its URL."""

from fastapi import APIRouter

from tilewright.web.pages import best, compare, devices, jobs, new, overview, sweeps, trial
from tilewright.web.rendering import FOLDER

__all__ = ["FOLDER", "router"]

router = APIRouter()
for _page in (overview, new, jobs, trial, sweeps, best, devices, compare):
    router.include_router(_page.router)
