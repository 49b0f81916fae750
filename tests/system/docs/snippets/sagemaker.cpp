// The code of docs/sagemaker.md.
#include <accel/ddp.hpp>

#include <string>

struct Settings {
  int epochs = 1;
  std::string data;
  std::string checkpoints;
  std::string output;
};

void read_sagemaker_job(Settings& settings) {
  if (const auto job = accel::SageMaker::detect()) {  // It is empty outside SageMaker.
    settings.epochs = job->hyperparameter<int>("epochs").value_or(10);
    settings.data = job->channel("train");
    settings.checkpoints = job->checkpoint_dir();
    settings.output = job->model_dir();
  }
}
