"""Review queues, random samples and the estimates from them. Standard library only."""
