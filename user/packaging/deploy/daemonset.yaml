# Set the image, apply this, and make the token that the pods wait for:
#   kubectl -n memscope create secret generic memscope-agent \
#     --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Namespace
metadata:
  name: memscope
  labels:
    # hostPID and CAP_SYS_ADMIN are outside the baseline profile.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: memscope-agent
  namespace: memscope
  labels:
    app.kubernetes.io/name: memscope-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: memscope-agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memscope-agent
    spec:
      hostPID: true
      # GPU totals need NVIDIA's runtime. Where that is not the node's default, add:
      #   runtimeClassName: nvidia
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Accelerator nodes are usually tainted.
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: agent
          image: memscope-bpf:0.1.0
          args:
            - agent
            - --listen=0.0.0.0:9477
            - --token-file=/etc/memscope/token
            - --record=/var/lib/memscope-agent
          env:
            # Traces and profiles name the node, not this pod.
            - name: MEMSCOPE_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9477
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: {cpu: 20m, memory: 160Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # The agent gives up the last two once it has set its limits and priority.
              add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, LEASE, SYS_RESOURCE, SYS_NICE]
            seccompProfile:
              type: RuntimeDefault
            # The default profile lets a container read only its like. Needs Kubernetes 1.30.
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - {name: token, mountPath: /etc/memscope, readOnly: true}
            - {name: recording, mountPath: /var/lib/memscope-agent}
      volumes:
        - name: token
          secret: {secretName: memscope-agent, defaultMode: 0400}
        - name: recording
          hostPath: {path: /var/lib/memscope-agent, type: DirectoryOrCreate}
