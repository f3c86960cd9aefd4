apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: thaw
handler: thaw
# Room in the pod's cgroup for one guest's kernel and thaw's own processes.
overhead:
  podFixed:
    memory: 96Mi
