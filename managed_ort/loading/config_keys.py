"""The runtime's configuration keys that more than one module needs."""

# Where the weights go when the runtime saves an optimised model, and the size from which they do.
OPTIMIZED_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
OPTIMIZED_WEIGHTS_MIN_BYTES = "session.optimized_model_external_initializers_min_size_in_bytes"

# Saving a model that a provider has compiled, which the runtime calls an "EP context" model.
SAVE_COMPILED_MODEL = "ep.context_enable"
COMPILED_MODEL_FILE = "ep.context_file_path"
COMPILED_WEIGHTS_FILE = "ep.context_model_external_initializers_file_name"

# A run's setting. Its value names the arenas whose unused regions are freed when the run ends.
SHRINK_ARENAS = "memory.enable_memory_arena_shrinkage"
CPU_ARENA = "cpu:0"

# The names of the optimisers to leave out, between semicolons.
DISABLED_OPTIMIZERS = "optimization.disable_specified_optimizers"

# A run's setting that names the captured graph to launch. Without it a run would use graph 0.
GRAPH_ID = "gpu_graph_id"
NO_GRAPH = "-1"
