name: managed
ingress-subscription: managed-subs
default: {topic-name: out}
