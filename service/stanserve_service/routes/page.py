"""The web page: plain files, and nothing from any other host."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from stanserve_common.problems import StanserveError
from stanserve_service.http.replies import PLAIN

router = APIRouter(include_in_schema=False)
_FOLDER = Path(__file__).parents[1] / "page"
_FILES = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.is_file()}
_HEADERS = PLAIN | {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


@router.get("/")
async def page() -> FileResponse:
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS)


@router.get("/page/{name:path}")
async def page_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise StanserveError("not_found", "The page has no such file.")
    return FileResponse(_FILES[name], headers=_HEADERS)
