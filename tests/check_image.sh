#!/usr/bin/env bash
# Builds the image with buildah, then samples a shipped model and a submitted program inside it,
# as its own user and with no network. Run as root. Needs buildah, iproute2 and, without BASE, debootstrap.
#
#   BASE       an image to build on; by default one is made with debootstrap, so no registry is needed
#   CA_BUNDLE  certificates to trust while building, behind a proxy; they are not kept in the image
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
store=(--storage-driver vfs --root "$work/images" --runroot "$work/run")

if [ -z "${BASE:-}" ]; then
  BASE=localhost/base
  debootstrap --variant=minbase --include=ca-certificates bookworm "$work/root" > /dev/null
  empty=$(buildah "${store[@]}" from scratch)
  buildah "${store[@]}" add --quiet "$empty" "$work/root" /
  buildah "${store[@]}" config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$empty"
  buildah "${store[@]}" commit --quiet --rm "$empty" "$BASE"
fi

trust=()
if [ -n "${CA_BUNDLE:-}" ]; then
  printf '[global]\ncert = /etc/ssl/cert.pem\n' > "$work/pip.conf"
  mkdir "$work/certs"
  install --mode 644 "$CA_BUNDLE" "$work/certs/ca-certificates.crt"
  trust=(--volume "$work/certs:/etc/ssl/certs:ro" --volume "$work/certs/ca-certificates.crt:/etc/ssl/cert.pem:ro"
    --volume "$work/pip.conf:/etc/pip.conf:ro")
fi
buildah "${store[@]}" build --format docker --build-arg "BASE=$BASE" "${trust[@]}" --tag localhost/stanserve .

cat > "$work/inside.py" <<'PYTHON'
import json, os, subprocess, urllib.request

assert os.getuid() != 0
server = subprocess.Popen(["stanserve", "serve"], stderr=subprocess.PIPE, text=True)
assert any(print(line, end="") or "is ready" in line for line in server.stderr)
subprocess.run(["stanserve", "health"], check=True)

def call(path, body=None):
    headers = {"Authorization": "Bearer check", "Content-Type": "application/json", "Prefer": "wait=60"}
    request = urllib.request.Request("http://127.0.0.1:8000" + path, body and json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

assert call("/v1/workers")["workers"][0]["confined"]
for request, mean in (
    ({"model": "bernoulli", "data": {"n": 3, "x": [0, 1, 0]}}, 0.4),
    ({"program": "parameters { real q; } model { q ~ normal(3, 1); }"}, 3),
):
    job = call("/v1/jobs", request | {"seed": 1})
    assert job["status"] == "succeeded", job
    row = call(job["links"]["summary"])["variables"][0]
    assert abs(row["mean"] - mean) < 5 * row["mcse_mean"], row
    print(f"{row['name']}: {row['mean']:.3f}, exactly {mean}")
server.terminate()
assert server.wait() == 0
PYTHON
container=$(buildah "${store[@]}" from --pull-never localhost/stanserve)
unshare --net sh -c 'ip link set lo up && exec "$@"' - \
  timeout 180 buildah "${store[@]}" run --env STANSERVE_API_KEYS=check "$container" -- python3 - < "$work/inside.py"
echo "The image works."
