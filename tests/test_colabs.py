import ast
import importlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import PIL
import pytest
from conftest import ROOT
from decoders import saved_llama
from IPython.core.interactiveshell import InteractiveShell
from test_posthoc_corpora import IDX, put
from test_structure import PUBLIC

NOTEBOOKS = sorted((ROOT / "colabs").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
COLAB = """
    jax==0.7.2 jaxlib==0.7.2 numpy==2.1.3 flax==0.11.2 scipy==1.16.3 scikit-learn==1.6.1
    pandas==2.2.3 pyarrow==18.1.0 matplotlib==3.10.0 pillow==11.3.0 protobuf==5.29.6
    requests==2.32.4 chardet==5.2.0 psutil==5.9.5 rich==13.9.4 ipython==7.34.0 ipykernel==6.17.1
"""
KERNEL = """
import importlib.metadata, json, sys
import google.protobuf.message, ipykernel, matplotlib.pyplot, numpy, pandas, PIL.Image, requests
from IPython.core.interactiveshell import InteractiveShell

for cell in json.load(sys.stdin):
    InteractiveShell.instance().run_cell(cell).raise_error()
print("NumPy", importlib.metadata.version("numpy"))
"""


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


@pytest.mark.parametrize(
    "notebook",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.slow if path.stem[0] in "3456" else ())
        for path in NOTEBOOKS
    ],
)
@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning", "ignore:FigureCanvasAgg")
def test_it_runs_at_a_small_size(notebook, tmp_path, monkeypatch, capsys):
    import matplotlib.pyplot as plt

    monkeypatch.setenv("JAXRAT_SMALL", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    put(tmp_path / "data" / "mnist", IDX)
    saved_llama(tmp_path / "small_model", max_position_embeddings=300)
    plt.switch_backend("agg")
    shell = InteractiveShell(user_ns={})
    try:
        for cell in code_of(notebook):
            shell.run_cell(cell).raise_error()
    finally:
        shell.restore_sys_module_state()
        plt.close("all")
    if notebook == NOTEBOOKS[0]:
        assert "finds 100% of the keywords" in capsys.readouterr().out


def set_up(monkeypatch, statuses, found=None):
    """Runs the install cell with a pip that ends with `statuses`, and gives what pip was asked."""

    def pip(command, **_):
        held = Path(command[command.index("-c") + 1]).read_text().splitlines()
        asked.append((command[-2:], held))
        return subprocess.CompletedProcess(command, statuses[len(asked) - 1], stderr="pip's words")

    asked = []
    packages = [importlib.metadata.distribution(name) for name in ("numpy", "pillow", "ruff")]
    with monkeypatch.context() as patch:
        patch.setattr("importlib.metadata.distributions", lambda: packages)
        patch.setattr("importlib.util.find_spec", lambda name: name == found or None)
        patch.setattr("shutil.which", lambda name: name == found or None)
        patch.setattr(subprocess, "run", pip)
        exec(code_of(NOTEBOOKS[0])[1], {"SOURCE": "a/clone"})
    return asked


@pytest.mark.parametrize(
    ("found", "build"), [("libtpu", "jax[tpu]"), ("nvidia-smi", "jax[cuda12]"), (None, "jax")]
)
def test_the_set_up_holds_what_is_imported_and_fits_the_accelerator(found, build, monkeypatch):
    held = [f"numpy=={np.__version__}", f"pillow=={PIL.__version__}"]
    assert set_up(monkeypatch, [0], found) == [(["a/clone", f"{build}>=0.10"], held)]


@pytest.mark.parametrize(("second", "words"), [(0, "Restart the session"), (1, "pip's words")])
def test_the_set_up_stops_if_what_is_imported_cannot_be_held(second, words, monkeypatch):
    with pytest.raises(SystemExit, match=words):
        set_up(monkeypatch, [1, second])


def test_the_set_up_says_why_it_falls_back_to_the_cpu(monkeypatch, capsys):
    def devices():
        if not platforms:
            raise RuntimeError("Unable to initialize backend")
        return jax.local_devices()

    platforms = []
    monkeypatch.setattr(jax, "devices", devices)
    monkeypatch.setattr(jax.config, "update", lambda _, value: platforms.append(value))
    set_up(monkeypatch, [0])
    assert platforms == ["cpu"]
    assert "Unable to initialize backend" in capsys.readouterr().err


@pytest.mark.slow
def test_run_all_works_in_a_kernel_that_starts_from_colabs_versions(tmp_path):
    """It needs the package index."""
    python = shutil.which("python3.13")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip("needs python3.13, which Colab has, on the PATH")
    subprocess.run([python, "-m", "venv", "colab"], check=True)
    python = shutil.which("python", path=os.pathsep.join(["colab/bin", "colab/Scripts"]))
    subprocess.run([python, "-m", "pip", "install", "--quiet", *COLAB.split()], check=True)
    for name in ("jaxrat", "launch"):  # pip would leave a build in the clone.
        shutil.copytree(ROOT / name, Path("clone", name))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "clone")
    put(tmp_path / "data" / "mnist", IDX)

    cells = ["SOURCE = './clone'", *(cell for each in NOTEBOOKS for cell in code_of(each)[1:])]
    own = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_", "PYTHONPATH"))}
    own |= {"JAXRAT_SMALL": "1", "IPYTHONDIR": str(tmp_path), "MPLBACKEND": "agg"}
    done = subprocess.run(
        [python, "-c", KERNEL], input=json.dumps(cells), env=own, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    assert done.stdout.endswith("NumPy 2.1.3\n")
