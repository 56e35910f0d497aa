"""All the policy of scheduling. No choice here can be unsound: a move says when it is legal."""
