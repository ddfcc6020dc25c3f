import ast
import importlib
import json
import re
import subprocess

import jax
import pytest
from conftest import ROOT
from IPython.core.interactiveshell import InteractiveShell
from test_posthoc_corpora import IDX, put
from test_structure import PUBLIC

NOTEBOOKS = sorted((ROOT / "colabs").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)


def code_of(notebook):
    cells = [c for c in json.loads(notebook.read_bytes())["cells"] if c["cell_type"] == "code"]
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
    return ["".join(cell["source"]) for cell in cells]


@each_notebook
def test_it_has_the_common_set_up_and_uses_only_public_names(notebook):
    cells = code_of(notebook)
    assert cells[:2] == code_of(NOTEBOOKS[0])[:2]
    public = {f"jaxrat{name}" for name in PUBLIC}
    public |= {f"{m}.{name}" for m in public for name in importlib.import_module(m).__all__}
    for node in ast.walk(ast.parse("\n".join(cells))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxrat"):
            assert {f"{node.module}.{alias.name}" for alias in node.names} <= public
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            if re.fullmatch(r"jaxrat\.\w+", name := ast.unparse(node)):
                assert name in public


@each_notebook
@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning", "ignore:FigureCanvasAgg")
def test_it_runs_at_a_small_size(notebook, tmp_path, monkeypatch, capsys):
    import matplotlib.pyplot as plt

    monkeypatch.setenv("JAXRAT_SMALL", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    put(tmp_path / "data" / "mnist", IDX)
    plt.switch_backend("agg")
    shell = InteractiveShell(user_ns={})
    try:
        for cell in code_of(notebook):
            shell.run_cell(cell).raise_error()
    finally:
        shell.restore_sys_module_state()
        plt.close("all")
    if notebook == NOTEBOOKS[0]:
        assert "Features [3, 7, 12] give" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("found", "build"), [("libtpu", "jax[tpu]"), ("nvidia-smi", "jax[cuda12]"), (None, "jax")]
)
def test_the_set_up_installs_for_the_accelerator_and_falls_back(found, build, monkeypatch):
    def devices():
        if not platforms:
            raise RuntimeError("Unable to initialize backend")
        return jax.local_devices()

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    commands, platforms, cell = [], [], code_of(NOTEBOOKS[0])[1]
    with monkeypatch.context() as patch:
        patch.setattr("importlib.util.find_spec", lambda name: name == found or None)
        patch.setattr("shutil.which", lambda name: name == found or None)
        patch.setattr(subprocess, "run", run)
        patch.setattr(jax, "devices", devices)
        patch.setattr(jax.config, "update", lambda _, value: platforms.append(value))
        exec(cell, {"SOURCE": "a/clone"})
    assert (commands[0][-2:], platforms) == (["a/clone", build], ["cpu"])
