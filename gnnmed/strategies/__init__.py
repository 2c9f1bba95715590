"""How sites step on their own, and how the coordinator turns their updates into one."""
