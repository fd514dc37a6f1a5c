"""The installed package, used from outside the tree."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from cli_support import BUILD, ROOT, call, layer_output, softmax

EXAMPLES = ROOT / "docs/examples"
TOKENS = np.array([[1, 0], [0, 1], [1, 1]])
CAUSAL = np.triu(np.full((3, 3), -np.inf), 1)
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]


def cached(name):
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place and then moved, so that no file can depend on where it is."""
    folder = tmp_path_factory.mktemp("installed")
    for component in ([], ["--component", "cli-runtime"]):
        call(["cmake", "--install", BUILD, "--prefix", folder / "first", *component])
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(params=["the build's", "the system's"])
def compilers(request):
    """The folder that holds gcc and g++."""
    own = Path(cached("CMAKE_CXX_COMPILER")).parent
    if request.param == "the build's":
        return own
    others = os.pathsep.join(folder for folder in os.get_exec_path() if Path(folder) != own)
    system = shutil.which("g++", path=others)
    if not system or int(call([system, "-dumpversion"]).stdout.split(".")[0]) < 16:
        pytest.skip("the system has no g++ 16 or later")
    return Path(system).parent


def path_from(folder):
    """A compiler finds its linker on the PATH."""
    return os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def build_with_cmake(compilers, *definitions):
    cmake, env = shutil.which("cmake"), path_from(compilers)
    compiler = f"-DCMAKE_CXX_COMPILER={compilers / 'g++'}"
    call([cmake, "-S.", "-Bbuild", "-GNinja", compiler, *definitions], env=env)
    call([cmake, "--build", "build"], env=env)


def pkg_config(prefix, *question):
    env = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return call(["pkg-config", *question, "attnkit"], env=env).stdout.split()


def run_c(source, prefix, compilers, *flags):
    line = [compilers / "gcc", "-std=c23", *STRICT, source, *flags]
    call([*line, *pkg_config(prefix, "--cflags", "--libs")], env=path_from(compilers))
    return call(["./a.out"]).stdout


def copy_cpp_example(find_package=None):
    shutil.copytree(EXAMPLES / "cpp", ".", dirs_exist_ok=True)
    if find_package:
        lists = Path("CMakeLists.txt")
        lists.write_text(re.sub(r"find_package\(.*\)", find_package, lists.read_text()))


def check_cpp_example():
    weights = {
        "query.weight": np.eye(2),
        "key.weight": np.eye(2)[::-1],
        "value.weight": np.array([[1, 2], [3, 4]]),
        "value.bias": np.array([0.5, -0.5]),
    }
    printed = np.loadtxt(call(["build/self_attention"]).stdout.splitlines())
    np.testing.assert_allclose(printed, layer_output(weights, TOKENS, bias=CAUSAL), atol=1e-4)
    assert not re.search(
        "dnnl|hwy|omp", call(["readelf", "-d", "build/self_attention"]).stdout.partition("PATH")[0]
    )


def test_the_cpp_example_needs_neither_onednn_nor_highway(prefix, compilers):
    copy_cpp_example()
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("dnnl", "hwy", "OpenMP")]
    build_with_cmake(compilers, f"-DCMAKE_PREFIX_PATH={prefix}", *hidden)
    check_cpp_example()


@pytest.mark.full
@pytest.mark.parametrize("compilers", ["the system's"], indirect=True)
def test_add_subdirectory(compilers):
    copy_cpp_example(f'add_subdirectory("{ROOT}" attnkit)')
    build_with_cmake(compilers, f"-Dhwy_DIR={cached('hwy_DIR')}")
    check_cpp_example()
    call(["cmake", "--install", "build", "--prefix", "prefix"])
    assert not Path("prefix").exists()


@pytest.mark.parametrize("compilers", ["the build's"], indirect=True)
def test_the_onednn_component(prefix, compilers):
    copy_cpp_example("find_package(attnkit REQUIRED COMPONENTS onednn)")
    with open("CMakeLists.txt", "a") as lists:
        lists.write("target_link_libraries(self_attention PRIVATE attnkit::onednn)\n")
    Path("self_attention.cc").write_text("""
        #include <attnkit/c_api.h>
        #include <attnkit/onednn.h>
        #include <iostream>
        int main() {
          attnkit_context_options options{attnkit_onednn_backend()};
          attnkit_context* context;
          attnkit_context_info info;
          if (attnkit_context_create(&options, &context)) return 1;
          if (attnkit_context_describe(context, &info)) return 1;
          std::cout << info.backend << ' ' << attnkit::onednn_backend().name;
        }""")
    build_with_cmake(compilers, f"-DCMAKE_PREFIX_PATH={prefix};{cached('CMAKE_PREFIX_PATH')}")
    assert call(["build/self_attention"]).stdout == "onednn onednn"
    assert "oneDNN's prefix" in call(
        ["cmake", "build", "-DCMAKE_DISABLE_FIND_PACKAGE_dnnl=ON"], 1
    ).stderr.replace("\n ", "")


def test_the_c_example(prefix, compilers):
    printed = np.loadtxt(run_c(EXAMPLES / "c/decode.c", prefix, compilers).splitlines())
    np.testing.assert_allclose(printed, softmax(TOKENS @ TOKENS.T + CAUSAL) @ TOKENS, atol=5e-3)


def test_the_whole_c_api(prefix, compilers):
    source = Path(__file__).with_name("c_api_test.c")
    (version,) = pkg_config(prefix, "--modversion")
    # The whole archive, so that every member is shown to link with this compiler's libstdc++.
    archive = ["-Wl,--whole-archive", prefix / "lib/libattnkit.a", "-Wl,--no-whole-archive"]
    assert run_c(source, prefix, compilers, f'-DEXPECTED_VERSION="{version}"', *archive) == "ok\n"

    header = (prefix / "include/attnkit/c_api.h").read_text()
    untested = set(re.findall(r"attnkit_\w+\(", header)) - {"attnkit_onednn_backend("}
    assert {function for function in untested if function not in source.read_text()} == set()


@pytest.mark.parametrize("compilers", ["the build's"], indirect=True)
def test_the_headers_need_only_c99_or_cpp20(prefix, compilers):
    headers = prefix / "include/attnkit"
    flags = ["-fsyntax-only", f"-I{headers.parent}", *STRICT]
    for language, standard, names in (
        ("c", "c99", ["c_api.h"]),
        ("c++", "c++20", os.listdir(headers)),
    ):
        Path("source").write_text("".join(f"#include <attnkit/{name}>\n" for name in names))
        call([compilers / "gcc", f"-x{language}", f"-std={standard}", *flags, "source"])


def test_the_cli_runs_from_the_prefix_alone(prefix):
    program = prefix / "bin/attnkit"
    assert json.loads(
        call([program, "compare", "--seq", "8", "--seconds", "0", "--json"], env={}).stdout
    )["agree"]
    libraries = re.findall(r"=> (\S+)", call(["ldd", program]).stdout)
    assert all(path.startswith((str(prefix), "/lib", "/usr/lib")) for path in libraries), libraries


def test_the_stripped_archive_is_under_5_mib(prefix):
    call([cached("CMAKE_STRIP"), "--strip-unneeded", "-o", "a.a", prefix / "lib/libattnkit.a"])
    assert os.path.getsize("a.a") < 5 << 20
