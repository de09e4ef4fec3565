# Stands for your own manifests. All that they need is the label streamtap=sidecar.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  labels:
    streamtap: sidecar
spec:
  selector:
    matchLabels:
      app: vllm
  template:
    metadata:
      labels:
        app: vllm
    spec:
      # Else the Service below sets VLLM_PORT to a URL, with which vLLM refuses to start.
      enableServiceLinks: false
      # vLLM's shutdown timeout, and then time for the sidecar to flush its telemetry.
      terminationGracePeriodSeconds: 630
      containers:
        - name: vllm
          image: vllm/vllm-openai:latest
          args:
            - --model=Qwen/Qwen3-0.6B
            - --reasoning-parser=qwen3
            # Seconds for open requests to finish after SIGTERM. The default, 0, aborts them.
            - --shutdown-timeout=600
          ports:
            - name: http
              containerPort: 8000
          readinessProbe:
            httpGet:
              path: /health
              port: http
          resources:
            limits:
              nvidia.com/gpu: 1
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
  labels:
    streamtap: sidecar
spec:
  selector:
    app: vllm
  ports:
    - name: http
      port: 8000
      targetPort: 8000
