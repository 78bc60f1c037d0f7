import pytest

from check_includes import find_violations

CMAKE = """
estafet_module(base LIBRARIES fmt::fmt)
estafet_module(checkpoint USES base)
estafet_module(http USES base LIBRARIES Boost::headers)
estafet_module(model USES checkpoint
               LIBRARIES hwy::hwy HOT)
estafet_module(engine USES model http)
"""


@pytest.mark.parametrize(
    ("files", "violations"),
    [
        ({"engine/a.cpp": '"base/log.h"', "http/a.cpp": "<boost/asio.hpp>"}, []),
        ({"base/a.h": '"model/model.h"'}, ["src/base/a.h includes model/model.h: base may not use model"]),
        ({"base/a.h": '"../model/model.h"'}, ["src/base/a.h includes ../model/model.h: paths start at src/"]),
        ({"model/a.h": "<ucp/api/ucp.h>"}, ["src/model/a.h includes ucp/api/ucp.h: only net may include it"]),
        (
            {"engine/a.cpp": '"model/a.h"', "model/a.h": '"checkpoint/a.h"'},
            ["src/engine/a.cpp includes checkpoint/a.h through model/a.h: engine may not use checkpoint"],
        ),
        (
            {"engine/a.cpp": '"http/a.h"', "http/a.h": "<boost/asio.hpp>"},
            ["src/engine/a.cpp includes boost/asio.hpp through http/a.h: only http may include it"],
        ),
        ({"stray/a.h": "<string>"}, ["src/stray/a.h belongs to no estafet_module of CMakeLists.txt"]),
    ],
)
def test_include_direction(tmp_path, files, violations):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE)
    for name, header in files.items():
        path = tmp_path / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#include {header}\n")
    assert find_violations(tmp_path) == violations
