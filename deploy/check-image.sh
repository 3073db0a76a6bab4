#!/usr/bin/env bash
# Builds the real Dockerfile with no Docker engine and no registry, and gets a prediction from it.
# As root, with Debian's buildah and debootstrap: deploy/check-image.sh [cpu|gpu]
set -euo pipefail
cd "$(dirname "$0")/.."
target=${1:-cpu} port=${PORT:-18765} work=$(mktemp -d)
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker
buildah() { command buildah --storage-driver vfs --root "$work/store" --runroot "$work/run" "$@"; }
finish() {
    pkill -f "^/opt/demur/bin/python.* serve --port $port" || true
    wait
    rm -rf --one-file-system "$work"
}
trap finish EXIT

debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$work/base" >/dev/null
# So that pip in the image trusts what this machine trusts.
cp /etc/ssl/certs/ca-certificates.crt "$work/base/etc/ssl/certs/"
printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' >"$work/base/etc/pip.conf"
base=$(buildah from scratch)
buildah add --quiet "$base" "$work/base" /
buildah commit --quiet --rm "$base" stand-in >/dev/null
buildah build --build-arg BASE=localhost/stand-in --target "$target" --tag demur . >"$work/log" 2>&1 ||
    { tail -30 "$work/log"; exit 1; }

container=$(buildah from localhost/demur)
inside() { buildah run --volume "$PWD/models:/models:ro" --env DEMUR_HOST=127.0.0.1 --env "DEMUR_PORT=$port" "$container" -- "$@"; }
[ "$(inside id -u)" = 10001 ]
inside python -c 'import importlib.util, sys; sys.exit(bool(importlib.util.find_spec("torch")))'
mapfile -t health < <(buildah inspect --type image --format '{{range .Docker.Config.Healthcheck.Test}}{{println .}}{{end}}' demur | sed '1d;/^$/d')
if inside "${health[@]}" 2>/dev/null; then echo "The health check passes with no server."; exit 1; fi

if [ "$target" = gpu ]; then
    inside python -c "$(cat deploy/cuda_libraries.py)"
    echo "With its own provider, the image says:"
    inside timeout 30 demur serve || true
fi
inside demur serve --port "$port" --provider cpu --journal sqlite:////journal/journal.db &
for _ in $(seq 60); do inside "${health[@]}" 2>/dev/null && break; sleep 1; done
inside "${health[@]}"
inside python -c "
import demur
client = demur.Client('http://127.0.0.1:$port')
for model in client.models():
    reply = client.predict(model['name'], [[0.0] * len(model['schema']['features'])])
    print(model['name'], reply.predictions[0].decision)"
echo "The $target image answers. Its environment takes $(inside du -sh /opt/demur | cut -f1)."
