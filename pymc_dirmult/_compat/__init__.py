"""Uses of other libraries' private APIs.

``pyproject.toml`` bounds each of these libraries to the tested versions. Before raising a bound,
run the contract tests in ``tests/_compat``.
"""
