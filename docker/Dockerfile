FROM python:3.15-slim-trixie AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/jitai \
    && /opt/jitai/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.15-slim-trixie
RUN useradd --create-home --uid 10001 jitai \
    && install -d -m 700 -o jitai /home/jitai/jitai-journal
COPY --from=build /opt/jitai /opt/jitai
ENV PATH=/opt/jitai/bin:$PATH PYTHONUNBUFFERED=1 JITAI_LOG_FORMAT=json
USER 10001
WORKDIR /home/jitai
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
CMD ["jitai", "serve", "--host", "0.0.0.0", "--port", "8000"]
