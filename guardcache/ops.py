"""Old names of private modules. Pickles name them, and programs that add a rule import one."""

import sys

from guardcache._ops import custom, generated, memory, registry

sys.modules[f"{__name__}._memory"] = memory
sys.modules[f"{__name__}._registry"] = registry
sys.modules[f"{__name__}._sizes"] = generated
sys.modules[f"{__name__}.custom"] = custom
sys.modules[f"{__name__}.custom.call"] = custom.call
