from Cython.Build import cythonize
from setuptools import Extension, setup

import guardcache

include = [guardcache.get_include()]
extension = Extension("multiple", ["multiple.pyx"], include_dirs=include)
setup(ext_modules=cythonize([extension], include_path=include))
