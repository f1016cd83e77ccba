"""How much a pick loses in the true environment: python -m benchmarks.regret"""
