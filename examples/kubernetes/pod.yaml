apiVersion: v1
kind: Pod
metadata:
  name: in-a-microvm
spec:
  runtimeClassName: thaw
  terminationGracePeriodSeconds: 60
  volumes:
    - name: pages
      emptyDir: {}
  containers:
    - name: writer
      image: busybox
      command: [sh, -c, "uname -r >/pages/index.html; trap exit TERM; sleep 9999999 & wait"]
      volumeMounts:
        - {name: pages, mountPath: /pages}
    - name: server
      image: busybox
      command: [sh, -c, "trap exit TERM; httpd -f -p 8000 -h /pages & wait"]
      resources:
        limits: {memory: 256Mi}
      volumeMounts:
        - {name: pages, mountPath: /pages, readOnly: true}
      readinessProbe:
        exec:
          command: [test, -s, /pages/index.html]
        timeoutSeconds: 30
