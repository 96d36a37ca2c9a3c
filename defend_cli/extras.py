"""Which extra of the distribution brings a library that is missing."""

_EXTRAS = {
    "pki": ("pydantic", "filelock", "tomli_w"),
    "vehicle": (
        "PIL",
        "platformdirs",
        "psutil",
        "safetensors",
        "timm",
        "torch",
        "torchvision",
        "tqdm",
        "tenacity",
        "zstandard",
    ),
    "server": ("prometheus_client",),
    "export": ("onnx", "onnx_ir", "onnxruntime", "onnxscript"),
    "report": ("jinja2", "markupsafe", "matplotlib"),
    "simulation": ("ray",),
}
_NEEDS = {
    **dict.fromkeys(("demo", "simulate", "sweep", "testbed"), "simulation"),
    **dict.fromkeys(("export", "predict", "evaluate", "labels"), "export"),
    **dict.fromkeys(("report", "status", "explain"), "report"),
    **dict.fromkeys(("server", "audit", "release"), "server"),
    **dict.fromkeys(("vehicle", "data"), "vehicle"),
    "pki": "pki",
}


def advice(command: str, error: ModuleNotFoundError) -> str | None:
    """What to install, or None if no extra would help."""
    module = (error.name or "").partition(".")[0]
    if not any(module in modules for modules in _EXTRAS.values()):
        return None
    extra = _NEEDS.get(command, "all")
    return f"`defend {command}` needs {module}: install defend-fl with the extra [{extra}]"
