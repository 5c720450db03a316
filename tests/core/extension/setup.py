from Cython.Build import cythonize
from setuptools import Extension, setup

import guardcache

include = [guardcache.get_include()]
sources = {"multiple": "multiple.pyx", "launcher": "launcher.pyx", "c_launcher": "c_launcher.c"}
extensions = [Extension(name, [source], include_dirs=include) for name, source in sources.items()]
setup(ext_modules=cythonize(extensions, include_path=include))
