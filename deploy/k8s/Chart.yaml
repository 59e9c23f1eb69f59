apiVersion: v2
name: ration
description: One rate limit across a fleet, decided in memory on each node.
type: application
version: 0.1.0
appVersion: 0.1.0
# The pods' spread uses matchLabelKeys.
kubeVersion: ">=1.27.0-0"
