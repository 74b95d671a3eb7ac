from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="ding_like",
    version="0.1.0",
    description="Reinforcement learning as a pipeline of middleware: compiled, and resumed exactly",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["ding_like*", "dizoo*"]),
        "ding_like.configs",
        "ding_like.configs.defaults",
    ],
    package_dir={"ding_like.configs": "configs"},
    package_data={"": ["*.yaml", "*.cpp", "py.typed"]},
    install_requires=[
        "torch>=2.11",
        "numpy>=2.0",
        "treevalue>=1.5",
        "easydict>=1.13",
        "tensorboard>=2.18",
        "gymnasium>=1.1",
        "pydantic>=2.9",
        "ruamel.yaml>=0.18",
        "click>=8.2",
        "rich>=13.0",
        "cloudpickle>=3.0",
        "filelock>=3.13",
    ],
    extras_require={
        "box2d": ["gymnasium[box2d]"],
        "atari": ["ale-py>=0.11"],
        "envpool": ["envpool>=1.2"],
        "minatar": ["minatar>=1.0.15"],
        "mujoco": ["gymnasium[mujoco]"],
        "test": [
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "hypothesis",
            "psutil",
            "ruff",
            "mypy",
            "import-linter",
        ],
        "bench": ["stable-baselines3>=2.9", "gymnasium[mujoco]"],
    },
    entry_points={"console_scripts": ["ding-like = ding_like.entry.cli:main"]},
)
