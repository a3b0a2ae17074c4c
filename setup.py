"""The package's layout; its metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

# The configs lie beside the package in a checkout, and inside it once installed.
configs = ['mmseg_textsam.configs'] + [
    f'mmseg_textsam.configs.{name}'
    for name in find_namespace_packages('configs', exclude=['*__pycache__'])
]
setup(
    packages=find_packages(include=['mmseg_textsam*', 'textsam_cli']) + configs,
    package_dir={'mmseg_textsam.configs': 'configs'},
)
