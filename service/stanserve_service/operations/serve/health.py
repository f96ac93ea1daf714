"""Asks a service on this host how it is."""

import json
import urllib.error
import urllib.request


def why_unhealthy(url: str, seconds: float) -> str | None:
    """Return why a health route does not answer 200, if it does not."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=seconds):
            return None
    except urllib.error.HTTPError as refusal:
        with refusal:
            is_ours = refusal.headers.get_content_type() == "application/problem+json"
            return str(json.load(refusal)["detail"]) if is_ours else "Something other than stanserve answers."
    except OSError:
        return "The API does not answer."
