def budget(runs):
    return runs.vllm_gpu_memory_utilization * runs.device_capacity_mib + 4 * runs.parameters / runs.gpu_count / 2**20
