# Sourced by the steps of the Dockerfile that install: wheels in /wheels replace the indexes.
if ls /wheels/*.whl >/dev/null 2>&1; then
    export PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
    printf 'no-index = true\nfind-links = ["/wheels"]\n' >/tmp/uv.toml
    export UV_CONFIG_FILE=/tmp/uv.toml
    unset UV_TORCH_BACKEND
fi
