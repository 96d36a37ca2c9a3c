# Sourced by the steps of the Dockerfile that install: wheels in $WHEELS replace the indexes.
: "${WHEELS:=/wheels}"
if ls "$WHEELS"/*.whl >/dev/null 2>&1; then
    export PIP_NO_INDEX=1 PIP_FIND_LINKS="$WHEELS"
    printf 'no-index = true\nfind-links = ["%s"]\n' "$WHEELS" >/tmp/uv.toml
    export UV_CONFIG_FILE=/tmp/uv.toml
    unset UV_TORCH_BACKEND
fi
